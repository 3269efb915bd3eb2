#include "engine/multimodal/vision_weights.h"

#include <fmt/format.h>

namespace carat::vision {

kernels::encoder::Bounds FileSource::bounds(const std::string& name) {
  kernels::encoder::Bounds bounds;
  if (has(name + "_min")) bounds.low = vector(name + "_min", 1).front();
  if (has(name + "_max")) bounds.high = vector(name + "_max", 1).front();
  if (bounds.low <= bounds.high) return bounds;
  tensors_.fail(name + "_min", fmt::format("a number up to the maximum of {}", bounds.high),
                fmt::to_string(bounds.low));
}

Source::Matrix FileSource::patch_embedding(int side, int width) {
  const std::string name = "v.patch_embd";
  const bool is_flat = file_.tensor(name + ".weight").shape.size() == 2;
  return is_flat ? matrix(name, 3 * side * side, width) : tensors_.filters(name, side, 3, width);
}

std::array<Source::Matrix, 2> FileSource::positions(int count, int width) {
  constexpr std::int64_t max_count = 1 << 16;
  const std::string name = "v.position_embd";
  const std::vector<std::int64_t>& sizes = file_.tensor(name + ".weight").shape;
  // A table of a size outside this range fails the check of its shape.
  const auto stored =
      static_cast<int>(std::clamp<std::int64_t>(sizes.size() > 1 ? sizes[1] : 0, count, max_count));
  const Matrix both = tensors_.stack(name, width, stored, 2);
  return {both.row_range(0, count), both.row_range(stored, count)};
}

}  // namespace carat::vision
