// carat::media decodes the files that can be attached to a message.
#pragma once

#include <filesystem>
#include <string_view>

#include "carat/audio.h"
#include "carat/error.h"
#include "carat/export.h"
#include "carat/image.h"

namespace carat::media {

/// Decodes the first frame of a JPEG, PNG, WebP, GIF or BMP, upright and composited on white, to
/// take at most `budget` tokens. Throws for another format, damage, or over 256 million pixels.
CARAT_EXPORT Image decode_image(std::string_view bytes, int budget = Image::default_budget);

/// The same for a file of up to 256 MiB. Errors name the file.
CARAT_EXPORT Image read_image(const std::filesystem::path& path,
                              int budget = Image::default_budget);

/// Decodes a WAV, FLAC, MP3 or Ogg (Vorbis or Opus), averages its channels and resamples it. Throws
/// for another format, damage, or more than Audio::max_seconds.
CARAT_EXPORT Audio decode_audio(std::string_view bytes);

/// The same for a file of up to 2 GiB. Errors name the file.
CARAT_EXPORT Audio read_audio(const std::filesystem::path& path);

}  // namespace carat::media
