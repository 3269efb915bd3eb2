#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "engine/media/formats.h"

namespace carat::codec {

Stored decode_webp(std::string_view bytes, const Allocate& allocate) {
  constexpr std::size_t riff_header = 8;  // a tag, and the size of the rest
  if (bytes.size() < riff_header + number_at(bytes, 4, 4)) throw Flaw(cut_short);
  const WebPData data = {as_unsigned(bytes), bytes.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data),
                                                                      WebPDemuxDelete);
  WebPIterator frame = {};
  if (!file || WebPDemuxGetFrame(file.get(), 1, &frame) == 0) throw Flaw("its chunks are damaged");

  // An animation's frame may be a part of the canvas; the demuxer has seen to it that it fits.
  Bitmap bitmap = allocate(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH),
                           WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT));
  const bool has_alpha = (WebPDemuxGetI(file.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0;
  if (has_alpha) std::ranges::fill(bitmap.rgb, 255);
  // The decoder allocates by the frame's own header, which must therefore agree.
  int width = 0;
  int height = 0;
  WebPGetInfo(frame.fragment.bytes, frame.fragment.size, &width, &height);
  if (width != frame.width || height != frame.height) throw Flaw("its chunks are damaged");
  const std::unique_ptr<std::uint8_t, decltype(&WebPFree)> rgba(
      WebPDecodeRGBA(frame.fragment.bytes, frame.fragment.size, &width, &height), WebPFree);
  if (!rgba) throw Flaw("its pixels are damaged");
  for (int y = 0; y < height; ++y) {
    composite_on_white(rgba.get() + std::size_t{4} * width * y, width,
                       pixel_at(bitmap, frame.x_offset, frame.y_offset + y));
  }

  WebPChunkIterator exif = {};
  WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif);
  return {std::move(bitmap), exif_orientation(as_chars(exif.chunk.bytes, exif.chunk.size))};
}

}  // namespace carat::codec
