#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#include <stb_image.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "engine/media/formats.h"

namespace carat::codec {

Stored decode_bmp(std::string_view bytes, const Allocate& allocate) {
  constexpr std::size_t file_header = 14;
  constexpr std::uint32_t least_info_header = 40;
  constexpr std::uint32_t bit_fields = 3;
  const auto number = [&](std::size_t at) { return number_at(bytes, at, 4); };
  const std::uint32_t info_header = number(file_header);
  if (bytes.size() < file_header + info_header) throw Flaw(cut_short);
  if (info_header < least_info_header) throw Flaw("it is of OS/2's kind; save it as PNG");
  const std::uint32_t coding = number(30);
  if (coding != 0 && coding != bit_fields) throw Flaw("it is compressed; save it as PNG");

  // The height is negative if the rows run from the top.
  Bitmap bitmap = allocate(number(18), std::llabs(static_cast<std::int32_t>(number(22))));
  // stb would take what is missing for zeros.
  const std::size_t pixel_bits = number_at(bytes, 28, 2);
  const std::size_t row_bytes = (bitmap.width * pixel_bits + 31) / 32 * 4;
  if (number(10) + row_bytes * bitmap.height > bytes.size()) throw Flaw(cut_short);

  // As in Pillow, a fourth byte is alpha only if bit fields say so.
  const bool has_alpha = coding == bit_fields;
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(as_unsigned(bytes), static_cast<int>(bytes.size()), &width, &height,
                            nullptr, has_alpha ? 4 : 3),
      stbi_image_free);
  if (!pixels || width != bitmap.width || height != bitmap.height)
    throw Flaw("its header is damaged, or of a rare kind");
  if (has_alpha) {
    composite_on_white(pixels.get(), bitmap.rgb.size() / 3, bitmap.rgb.data());
  } else {
    std::copy_n(pixels.get(), bitmap.rgb.size(), bitmap.rgb.begin());
  }
  return {std::move(bitmap)};
}

}  // namespace carat::codec
