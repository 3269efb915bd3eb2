#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <vector>

#include "engine/media/formats.h"

namespace carat::codec {
namespace {

/// The rows of a frame in the order in which they are stored.
std::vector<int> row_order(const GifImageDesc& frame) {
  using Passes = std::vector<std::array<int, 2>>;  // a first row and a step
  std::vector<int> rows;
  for (const auto& [first, step] :
       frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(y);
  }
  return rows;
}

class GifReader {
 public:
  explicit GifReader(std::string_view bytes) : unread_(bytes) {
    int error = 0;
    gif_ = DGifOpen(this, on_read, &error);
    if (gif_ == nullptr) fail(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { DGifCloseFile(gif_, nullptr); }

  /// Nothing after the first frame is read, so as in Pillow the trailer may be missing.
  Bitmap read(const Allocate& allocate) {
    for (GifRecordType record = {}; record != IMAGE_DESC_RECORD_TYPE;) {
      check(DGifGetRecordType(gif_, &record));
      if (record == TERMINATE_RECORD_TYPE) throw Flaw("it has no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageHeader(gif_));
    return read_frame(allocate);
  }

 private:
  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;  // its size, then its bytes
    check(DGifGetExtension(gif_, &kind, &block));
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr)
      DGifExtensionToGCB(block[0], block + 1, &control_);
    while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
  }

  /// The pixels around a frame are transparent if any index is, and otherwise have index 0.
  Bitmap read_frame(const Allocate& allocate) {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* map = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (map == nullptr) throw Flaw("it has no palette");
    if (frame.Width == 0 || frame.Height == 0) throw Flaw("it has no pixels");
    Bitmap bitmap = allocate(std::max(gif_->SWidth, frame.Left + frame.Width),
                             std::max(gif_->SHeight, frame.Top + frame.Height));
    const auto paint = [&](int x, int y, int index) {
      GifColorType colour = index < map->ColorCount ? map->Colors[index] : GifColorType{};
      if (index == control_.TransparentColor) colour = {255, 255, 255};
      std::ranges::copy(std::array{colour.Red, colour.Green, colour.Blue}, pixel_at(bitmap, x, y));
    };
    for (int y = 0; y < bitmap.height; ++y) {
      for (int x = 0; x < bitmap.width; ++x) paint(x, y, std::max(control_.TransparentColor, 0));
    }
    std::vector<GifPixelType> indices(frame.Width);
    for (const int y : row_order(frame)) {
      check(DGifGetLine(gif_, indices.data(), frame.Width));
      for (int x = 0; x < frame.Width; ++x) paint(frame.Left + x, frame.Top + y, indices[x]);
    }
    return bitmap;
  }

  void check(int result) const {
    if (result == GIF_ERROR) fail(gif_->Error);
  }

  [[noreturn]] void fail(int error) const {
    const char* cause = is_cut_ ? cut_short : GifErrorString(error);
    throw Flaw(cause != nullptr ? cause : "it is damaged");
  }

  static int on_read(GifFileType* gif, GifByteType* bytes, int size) {
    GifReader& reader = *static_cast<GifReader*>(gif->UserData);
    const auto count = static_cast<int>(reader.unread_.copy(reinterpret_cast<char*>(bytes), size));
    reader.unread_.remove_prefix(count);
    reader.is_cut_ |= count < size;
    return count;
  }

  std::string_view unread_;
  bool is_cut_ = false;
  GifFileType* gif_ = nullptr;
  GraphicsControlBlock control_ = {DISPOSAL_UNSPECIFIED, false, 0, NO_TRANSPARENT_COLOR};
};

}  // namespace

Stored decode_gif(std::string_view bytes, const Allocate& allocate) {
  return {GifReader(bytes).read(allocate)};
}

}  // namespace carat::codec
