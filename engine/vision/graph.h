#pragma once

#include "engine/vision/shape.h"
#include "engine/vision/source.h"
#include "kernels/dense/program.h"

namespace carat::vision {

/// The encoder, for pictures of up to Picture::max_tokens cells in any arrangement.
kernels::dense::Program build_program(const Shape& shape, Source& source);

}  // namespace carat::vision
