// Decodes an audio file to the samples that the model hears.
#pragma once

#include <string_view>
#include <vector>

namespace carat::codec {

/// Returns a WAV, FLAC, MP3 or Ogg file as one channel at Audio::sample_rate. Throws for any other
/// format, and for a file that is empty, damaged, cut short or longer than Audio::max_seconds.
std::vector<float> decode_sound(std::string_view bytes);

}  // namespace carat::codec
