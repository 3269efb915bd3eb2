#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "engine/media/formats.h"
#include "engine/media/orientation.h"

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
  std::uint8_t* corner = pixel_at(bitmap, frame.x_offset, frame.y_offset);
  const std::size_t room = bitmap.rgb.size() - (corner - bitmap.rgb.data());
  if (!WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, corner, room, 3 * bitmap.width))
    throw Flaw("its pixels are damaged");

  WebPChunkIterator exif = {};
  WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif);
  return {std::move(bitmap), exif_orientation(as_chars(exif.chunk.bytes, exif.chunk.size))};
}

}  // namespace carat::codec
