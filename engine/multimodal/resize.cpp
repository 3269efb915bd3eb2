// Bicubic resizing, which gives the same pixels as the image processor of transformers.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engine/multimodal/image_data.h"

namespace carat {
namespace {

constexpr std::size_t pixel_bytes = 3;

/// Both passes filter this many pixels side by side, in a loop that compilers vectorise.
constexpr int lane_pixels = 16;
constexpr std::size_t lane_bytes = lane_pixels * pixel_bytes;

/// Keys' kernel with a = -0.5.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// Resamples along one axis.
class AxisFilter {
 public:
  AxisFilter(int inputs, int outputs) {
    const double scale = static_cast<double>(inputs) / outputs;
    const double spread = std::max(scale, 1.0);
    std::vector<double> exact;
    for (int output = 0; output < outputs; ++output) {
      const double centre = scale * (output + 0.5);
      const int first = std::max(static_cast<int>(std::lround(centre - 2 * spread)), 0);
      const int end = std::min(static_cast<int>(std::lround(centre + 2 * spread)), inputs);
      windows_.push_back({first, end - first, exact.size()});
      for (int input = first; input < end; ++input)
        exact.push_back(cubic((input - centre + 0.5) / spread));
      const std::span added = std::span(exact).last(end - first);
      const double total = std::accumulate(added.begin(), added.end(), 0.0);
      for (double& weight : added) weight /= total;
    }

    const double largest = std::ranges::max(exact);
    while (std::lround(std::ldexp(largest, fraction_bits_)) > INT16_MAX) --fraction_bits_;
    for (const double weight : exact)
      weights_.push_back(
          static_cast<std::int16_t>(std::lround(std::ldexp(weight, fraction_bits_))));
  }

  /// Writes a lane of pixels at `output` along the axis. The inputs' lanes are `stride` apart.
  void apply(int output, const std::uint8_t* inputs, std::size_t stride, std::uint8_t* lane) const {
    const Window& window = windows_[output];
    std::array<std::int32_t, lane_bytes> sums;
    sums.fill(1 << (fraction_bits_ - 1));
    for (int tap = 0; tap < window.size; ++tap) {
      const std::uint8_t* input = inputs + (window.first + tap) * stride;
      const std::int16_t weight = weights_[window.weights + tap];
      for (std::size_t i = 0; i < lane_bytes; ++i) sums[i] += weight * std::int16_t{input[i]};
    }
    for (std::int32_t& sum : sums) sum = std::clamp(sum >> fraction_bits_, 0, 255);
    std::ranges::copy(sums, lane);
  }

 private:
  struct Window {
    int first;
    int size;
    std::size_t weights;  ///< where they begin
  };

  std::vector<Window> windows_;
  std::vector<std::int16_t> weights_;
  int fraction_bits_ = 22;  ///< at most, or a sum could overflow
};

/// Takes a band of rows at a time, turned so that each of its columns is a lane.
std::vector<std::uint8_t> stretch_rows(std::span<const std::uint8_t> rgb, Extent from, int width) {
  const AxisFilter filter(from.width, width);
  std::vector<std::uint8_t> result(pixel_bytes * width * from.height);
  std::vector<std::uint8_t> band(lane_bytes * from.width);
  std::array<std::uint8_t, lane_bytes> lane;
  for (int top = 0; top < from.height; top += lane_pixels) {
    const int rows = std::min(lane_pixels, from.height - top);
    for (int row = 0; row < rows; ++row) {
      const std::uint8_t* source = &rgb[pixel_bytes * from.width * (top + row)];
      std::uint8_t* turned = &band[pixel_bytes * row];
      for (int x = 0; x < from.width; ++x)
        std::memcpy(turned + lane_bytes * x, source + pixel_bytes * x, pixel_bytes);
    }
    for (int x = 0; x < width; ++x) {
      filter.apply(x, band.data(), lane_bytes, lane.data());
      std::uint8_t* column = &result[pixel_bytes * width * top + pixel_bytes * x];
      for (int row = 0; row < rows; ++row)
        std::memcpy(column + pixel_bytes * width * row, &lane[pixel_bytes * row], pixel_bytes);
    }
  }
  return result;
}

std::vector<std::uint8_t> stretch_columns(std::span<const std::uint8_t> rgb, Extent from,
                                          int height) {
  const AxisFilter filter(from.height, height);
  const std::size_t stride = pixel_bytes * from.width;
  std::vector<std::uint8_t> result(stride * height);
  for (int y = 0; y < height; ++y) {
    for (std::size_t at = 0; at < stride; at += lane_bytes)
      filter.apply(y, &rgb[at], stride, &result[stride * y + at]);
  }
  return result;
}

}  // namespace

std::vector<std::uint8_t> resize_bicubic(std::span<const std::uint8_t> rgb, Extent from,
                                         Extent to) {
  return stretch_columns(stretch_rows(rgb, from, to.width), {to.width, from.height}, to.height);
}

}  // namespace carat
