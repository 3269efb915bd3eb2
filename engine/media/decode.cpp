#include "engine/media/decode.h"

#include <fmt/format.h>

#include <algorithm>

#include "carat/error.h"
#include "carat/image.h"
#include "engine/media/formats.h"

namespace carat::codec {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::string_view signature;
  Stored (*decode)(std::string_view, const Allocate&) = nullptr;
};

constexpr Format formats[] = {
    {"JPEG", "\xff\xd8\xff", decode_jpeg},
    {"PNG", "\x89PNG", decode_png},
    {"WebP", "RIFF????WEBP", decode_webp},
    {"GIF", "GIF8?a", decode_gif},
    {"BMP", "BM?????????????\0\0\0"sv, decode_bmp},
    {"AVIF", "????ftypavi"},
    {"HEIC", "????ftyphe"},
    {"HEIF", "????ftypm?f1"},
    {"video", "????ftyp"},
    {"JPEG XL", "\xff\x0a"},
    {"JPEG XL", "????JXL "},
    {"JPEG 2000", "????jP  "},
    {"TIFF", "II*\0"sv},
    {"TIFF", "MM\0*"sv},
    {"Photoshop", "8BPS"},
    {"ICO", "\0\0\1\0"sv},
    {"PDF", "%PDF"},
};

const Format* find_format(std::string_view bytes) {
  for (const Format& format : formats) {
    if (has_signature(bytes, format.signature)) return &format;
  }
  return nullptr;
}

std::string_view describe_other(std::string_view bytes) {
  if (bytes.empty()) return "an empty file";
  const auto has = [start = bytes.substr(0, 1024)](std::string_view mark) {
    return start.find(mark) != std::string_view::npos;
  };
  if (has("<html") || has("<!DOCTYPE html")) return "a web page";
  return has("<svg") ? "SVG" : "none of them";
}

void check_size(std::int64_t width, std::int64_t height) {
  if (std::min(width, height) < 1) throw Flaw("it has no pixels");
  if (std::max(width, height) <= Image::max_side && width * height <= max_pixels) return;
  throw Flaw(fmt::format("{} x {} pixels are over the limit of {} million, or {} on a side", width,
                         height, max_pixels / 1'000'000, Image::max_side));
}

}  // namespace

Bitmap decode(std::string_view bytes, const Admit& admit) {
  const Format* format = find_format(bytes);
  if (format == nullptr || format->decode == nullptr) {
    throw Error(fmt::format("expected JPEG, PNG, WebP, GIF or BMP, found {}",
                            format != nullptr ? format->name : describe_other(bytes)));
  }
  const auto allocate = [&](std::int64_t width, std::int64_t height) {
    check_size(width, height);
    if (admit) admit(width * height);
    return Bitmap{static_cast<int>(width), static_cast<int>(height),
                  std::vector<std::uint8_t>(3 * width * height)};
  };
  try {
    return upright(format->decode(bytes, allocate));
  } catch (const Flaw& flaw) {
    throw Error(fmt::format("cannot read the {}: {}", format->name, flaw.what()));
  }
}

}  // namespace carat::codec
