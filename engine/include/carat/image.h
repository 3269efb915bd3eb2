#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "carat/export.h"

namespace carat {

struct ImageData;

/// An image, resized to the resolution at which the vision encoder reads it. Copies share the
/// pixels.
class CARAT_EXPORT Image {
 public:
  static constexpr std::array budgets = {70, 140, 280, 560, 1120};
  static constexpr int default_budget = 280;
  static constexpr int max_side = 65535;  ///< in pixels

  /// `rgb` is three bytes a pixel, row after row from the top. `budget` is the most tokens that the
  /// image may take, and one of `budgets`.
  Image(int width, int height, std::span<const std::uint8_t> rgb, int budget = default_budget);

  /// How many tokens it takes, not counting the two special tokens around them.
  int tokens() const { return tokens_; }

 private:
  friend struct ImageData;
  explicit Image(ImageData&& data);

  std::shared_ptr<const ImageData> data_;
  int tokens_ = 0;
};

/// An image in a message.
struct Attachment {
  Image image;
  std::size_t offset = 0;  ///< how many bytes of the text come before it
};

}  // namespace carat
