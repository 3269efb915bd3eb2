#include <fmt/format.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>

// It needs <cstdio> before it.
#include <jpeglib.h>
// Its codes depend on the version that <jpeglib.h> defines.
#include <jerror.h>

#include "engine/media/formats.h"

namespace carat::codec {
namespace {

/// A progressive file has about ten. Each can cost a pass over the image for a few bytes.
constexpr int max_scans = 64;
constexpr int exif_marker = JPEG_APP0 + 1;

/// Adobe's programs, and so all others, store the inks inverted.
void inks_to_rgb(const std::vector<std::uint8_t>& cmyk, std::uint8_t* rgb) {
  for (std::size_t at = 0; at < cmyk.size(); at += 4) {
    for (std::size_t ink = 0; ink < 3; ++ink) *rgb++ = (cmyk[at + ink] * cmyk[at + 3] + 127) / 255;
  }
}

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = leave;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Stored read(std::string_view bytes, const Allocate& allocate) {
    call([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, as_unsigned(bytes), bytes.size());
      jpeg_set_marker_processor(&jpeg_, exif_marker, on_exif_marker);
      jpeg_read_header(&jpeg_, TRUE);
    });
    Bitmap bitmap = allocate(jpeg_.image_width, jpeg_.image_height);
    const bool has_inks = jpeg_.out_color_space == JCS_CMYK;
    if (!has_inks) jpeg_.out_color_space = JCS_RGB;
    std::vector<std::uint8_t> inks(has_inks ? 4 * bitmap.width : 0);
    call([&] {
      jpeg_start_decompress(&jpeg_);
      for (int y = 0; y < bitmap.height; ++y) {
        std::uint8_t* row = has_inks ? inks.data() : pixel_at(bitmap, 0, y);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        inks_to_rgb(inks, pixel_at(bitmap, 0, y));
      }
      jpeg_finish_decompress(&jpeg_);
    });
    return {std::move(bitmap), exif_orientation(exif_)};
  }

 private:
  /// The library reports an error by a long jump, so `work` must own nothing.
  void call(const auto& work) {
    if (setjmp(exit_) != 0) throw Flaw(cause());
    work();
  }

  std::string cause() {
    if (jpeg_.input_scan_number > max_scans)
      return fmt::format("it is over the limit of {} scans", max_scans);
    if (errors_.msg_code == JWRN_JPEG_EOF) return cut_short;
    char message[JMSG_LENGTH_MAX] = {};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message);
    return message;
  }

  static JpegReader& of(auto* jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void leave(j_common_ptr jpeg) { std::longjmp(of(jpeg).exit_, 1); }

  /// After these warnings the library would make up pixels. Cameras cause others, harmlessly.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    for (const int loss : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
      if (jpeg->err->msg_code == loss) leave(jpeg);
    }
  }

  static void on_progress(j_common_ptr jpeg) {
    if (of(jpeg).jpeg_.input_scan_number > max_scans) leave(jpeg);
  }

  /// The library could save these segments, but takes quadratic time over many.
  static boolean on_exif_marker(j_decompress_ptr jpeg) {
    const std::string_view rest = as_chars(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer);
    const std::size_t size = std::max<std::size_t>(number_at(rest, 0, 2, true), 2);
    jpeg->src->skip_input_data(jpeg, static_cast<long>(size));
    const std::string_view segment = rest.substr(2, size - 2);
    if (of(jpeg).exif_.empty() && segment.starts_with(exif_label)) of(jpeg).exif_ = segment;
    return TRUE;
  }

  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf exit_ = {};
  std::string_view exif_;
};

}  // namespace

Stored decode_jpeg(std::string_view bytes, const Allocate& allocate) {
  return JpegReader().read(bytes, allocate);
}

}  // namespace carat::codec
