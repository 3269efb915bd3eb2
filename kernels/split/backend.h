#pragma once

#include <functional>
#include <memory>

#include "kernels/backend.h"
#include "kernels/split/plan.h"

namespace carat::kernels::split {

using MakePart = std::function<std::unique_ptr<Backend>(Side, const Program&)>;

/// Runs `whole` with each op on its side. If all are on one side, that side's backend is returned.
/// Buffers are read and written on the side of the last op. Streamed ops run on the GPU in a batch
/// of `streaming_rows` or more.
std::unique_ptr<Backend> make_backend(const Program& whole, std::span<const Side> op_sides,
                                      const MakePart& make_part, int streaming_rows);

}  // namespace carat::kernels::split
