// Describes the ops that a backend times, for LoadOptions::on_op.
#pragma once

#include "carat/model.h"
#include "kernels/backend.h"

namespace carat {

/// Returns what a backend on `device` reports its times to. It is empty unless `on_op` is set.
kernels::OnOpTimed make_profiler(const LoadOptions& options, Device device);

}  // namespace carat
