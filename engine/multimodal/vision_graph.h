#pragma once

#include "engine/multimodal/vision_config.h"
#include "engine/multimodal/vision_weights.h"
#include "kernels/encoder_ops.h"

namespace carat::vision {

/// The encoder, for pictures of up to Picture::max_tokens cells in any arrangement.
kernels::encoder::Program build_program(const Shape& shape, Source& source);

}  // namespace carat::vision
