#include "carat/media.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>

#include "engine/media/decode.h"
#include "engine/media/sound.h"

namespace carat::media {
namespace {

/// Enough for a PNG of 100 million pixels, which is as large as a photograph gets.
constexpr std::size_t max_image_mib = 256;
/// Enough for an hour of WAV in stereo, with 32 bits at 48 kHz.
constexpr std::size_t max_audio_mib = 2048;

/// Reads to the end without asking for the size, since the file may be a pipe.
std::string read_whole(const std::filesystem::path& path, std::size_t max_file_mib) {
  const auto failure = [&](std::string_view verb) {
    return Error(fmt::format("cannot {} {}: {}", verb, path.string(), std::strerror(errno)));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  if (!file) throw failure("open");
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw failure("read");
    if (bytes.size() > max_file_mib << 20)
      throw Error(fmt::format("{} is over the limit of {} MiB", path.string(), max_file_mib));
  }
  return bytes;
}

/// Returns what `decode` makes of a file's bytes, and adds the file's name to its errors.
auto decode_file(const std::filesystem::path& path, std::size_t max_file_mib, const auto& decode) {
  const std::string bytes = read_whole(path, max_file_mib);
  try {
    return decode(bytes);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace

Image decode_image(std::string_view bytes, int budget) {
  const codec::Bitmap bitmap = codec::decode(bytes);
  return {bitmap.width, bitmap.height, bitmap.rgb, budget};
}

Image read_image(const std::filesystem::path& path, int budget) {
  return decode_file(path, max_image_mib,
                     [&](std::string_view bytes) { return decode_image(bytes, budget); });
}

Audio decode_audio(std::string_view bytes) { return Audio(codec::decode_sound(bytes)); }

Audio read_audio(const std::filesystem::path& path) {
  return decode_file(path, max_audio_mib, decode_audio);
}

}  // namespace carat::media
