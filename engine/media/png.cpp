#include <png.h>

#include <csetjmp>
#include <new>
#include <string>

#include "engine/media/formats.h"

namespace carat::codec {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : unread_(bytes) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Stored read(const Allocate& allocate) {
    call([&] {
      png_set_read_fn(png_, this, on_read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // `allocate` has lower ones
      // Of the optional chunks only EXIF matters. Text and profiles could inflate to any size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, as_unsigned("eXIf"), 1);
      png_read_info(png_, info_);
    });
    Bitmap bitmap = allocate(png_get_image_width(png_, info_), png_get_image_height(png_, info_));
    call([&] {
      png_set_expand(png_);
      png_set_gray_to_rgb(png_);
      png_set_strip_16(png_);
      const png_color_16 white = {.index = 0, .red = 255, .green = 255, .blue = 255, .gray = 255};
      png_set_background(png_, &white, PNG_BACKGROUND_GAMMA_SCREEN, 0, 1);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      for (int pass = 0; pass < passes; ++pass) {
        for (int y = 0; y < bitmap.height; ++y) png_read_row(png_, pixel_at(bitmap, 0, y), nullptr);
      }
    });
    try {
      call([&] { png_read_end(png_, info_); });  // EXIF may follow the pixels
    } catch (const Flaw&) {
      // The pixels are whole, so as in Pillow a missing or damaged end does not matter.
    }
    png_bytep exif = nullptr;
    png_uint_32 size = 0;
    png_get_eXIf_1(png_, info_, &size, &exif);
    return {std::move(bitmap), exif_orientation(as_chars(exif, size))};
  }

 private:
  /// The library reports an error by a long jump, so `work` must own nothing.
  void call(const auto& work) {
    if (setjmp(png_jmpbuf(png_)) != 0) throw Flaw(cause_);
    work();
  }

  static void on_read(png_structp png, png_bytep bytes, std::size_t size) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, cut_short);
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(bytes), size));
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->cause_ = message;
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  std::string_view unread_;
  std::string cause_;
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Stored decode_png(std::string_view bytes, const Allocate& allocate) {
  return PngReader(bytes).read(allocate);
}

}  // namespace carat::codec
