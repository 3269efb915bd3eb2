#include "engine/media/sound.h"

#include <fmt/format.h>
#include <mpg123.h>
#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>
#include <span>

#include "carat/audio.h"
#include "carat/error.h"
#include "engine/media/formats.h"

namespace carat::codec {
namespace {

using namespace std::string_view_literals;
using Samples = std::vector<float>;

constexpr int min_rate = 4000;
constexpr int max_rate = 384000;
constexpr int max_sound_channels = 16;
constexpr int block_frames = 1 << 14;

/// Averages the channels of a file's frames as they are decoded, and resamples them.
class Downmix {
 public:
  /// `frames` is what the file declares, or 0.
  Downmix(std::int64_t rate, int channels, std::int64_t frames) : rate_(rate), channels_(channels) {
    if (rate < min_rate || rate > max_rate || channels < 1 || channels > max_sound_channels) {
      throw Flaw(fmt::format("expected 1 to {} channels at {} to {} Hz, found {} at {} Hz",
                             max_sound_channels, min_rate, max_rate, channels, rate));
    }
    check_length(frames);
    soxr_error_t error = nullptr;
    resampler_.reset(soxr_create(static_cast<double>(rate), Audio::sample_rate, 1, &error, nullptr,
                                 nullptr, nullptr));
    if (error != nullptr) throw Flaw(error);
    block_.resize(block_frames * channels);
  }

  /// Where a decoder writes up to `block_frames`, with the channels of each side by side.
  std::span<float> block() { return block_; }
  std::int64_t frames() const { return frames_; }

  void add_block(std::size_t frames) {
    check_length(frames_ += static_cast<std::int64_t>(frames));
    for (std::size_t i = 0; i < frames; ++i) {
      const std::span frame = block().subspan(i * channels_, channels_);
      block_[i] = static_cast<float>(std::accumulate(frame.begin(), frame.end(), 0.0) / channels_);
    }
    resample(block_.data(), frames);
  }

  Samples finish() && {
    if (frames_ == 0) throw Flaw("it has no samples");
    while (resample(nullptr, 0) > 0) continue;
    return std::move(samples_);
  }

 private:
  void check_length(std::int64_t frames) const {
    if (frames <= rate_ * Audio::max_seconds) return;
    throw Error(fmt::format("the recording is over the limit of {} minutes; divide it into parts",
                            Audio::max_seconds / 60));
  }

  /// Returns the number of new samples. A null input drains the filter.
  std::size_t resample(const float* input, std::size_t count) {
    constexpr std::size_t room = 2 * block_frames * Audio::sample_rate / min_rate;
    output_.resize(room);
    std::size_t written = 0;
    if (const soxr_error_t error =
            soxr_process(resampler_.get(), input, count, nullptr, output_.data(), room, &written))
      throw Flaw(error);
    samples_.insert(samples_.end(), output_.data(), output_.data() + written);
    return written;
  }

  std::int64_t rate_;
  int channels_;
  std::int64_t frames_ = 0;
  std::unique_ptr<soxr, decltype(&soxr_delete)> resampler_ = {nullptr, soxr_delete};
  Samples block_;
  Samples output_;
  Samples samples_;
};

/// Bytes in memory, with the callbacks through which a C library reads them as a file.
struct MemoryReader {
  std::string_view bytes;
  std::int64_t at = 0;

  static MemoryReader& of(void* self) { return *static_cast<MemoryReader*>(self); }

  std::int64_t read(void* to, std::int64_t count) {
    const std::size_t from = std::min<std::size_t>(at, bytes.size());
    const auto copied = static_cast<std::int64_t>(bytes.copy(static_cast<char*>(to), count, from));
    at += copied;
    return copied;
  }

  std::int64_t seek(std::int64_t offset, int whence) {
    const std::int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? at : std::ssize(bytes);
    constexpr std::int64_t far = std::int64_t{1} << 60;
    if (offset < -base || offset > far - base) return -1;
    return at = base + offset;
  }
};

Samples decode_with_sndfile(std::string_view bytes, bool must_know_length) {
  SF_VIRTUAL_IO io = {
      [](void* self) -> sf_count_t { return std::ssize(MemoryReader::of(self).bytes); },
      [](sf_count_t offset, int whence, void* self) -> sf_count_t {
        return MemoryReader::of(self).seek(offset, whence);
      },
      [](void* to, sf_count_t count, void* self) -> sf_count_t {
        return MemoryReader::of(self).read(to, count);
      },
      nullptr, [](void* self) -> sf_count_t { return MemoryReader::of(self).at; }};
  MemoryReader reader = {bytes};
  SF_INFO info = {};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(
      sf_open_virtual(&io, SFM_READ, &info, &reader), sf_close);
  // The reason is in a global variable, which another thread may be writing.
  if (!file) throw Flaw("its header is damaged, or names a codec that carat lacks");
  const bool knows_length = info.frames != SF_COUNT_MAX;
  if (!knows_length && must_know_length) throw Flaw(cut_short);

  Downmix downmix(info.samplerate, info.channels, knows_length ? info.frames : 0);
  for (sf_count_t frames = 1; frames > 0;) {
    frames = sf_readf_float(file.get(), downmix.block().data(), block_frames);
    if (sf_error(file.get()) != SF_ERR_NO_ERROR) throw Flaw("the file is damaged or cut short");
    downmix.add_block(frames);
  }
  if (knows_length && downmix.frames() < info.frames) throw Flaw("a part of it is missing");
  return std::move(downmix).finish();
}

Samples decode_wav(std::string_view bytes) {
  // A program that writes to a pipe declares 2 GiB or more, as it cannot know the size.
  const std::uint32_t declared = number_at(bytes, 4, 4, bytes.starts_with("RIFX"));
  if (declared > bytes.size() && declared < 0x7FFF0000) throw Flaw(cut_short);
  return decode_with_sndfile(bytes, true);
}

Samples decode_flac(std::string_view bytes) { return decode_with_sndfile(bytes, false); }

Samples decode_ogg(std::string_view bytes) {
  // This begins a stream's first page, and libsndfile would read only the first stream.
  if (bytes.find("OggS\0\2"sv, 1) != std::string_view::npos)
    throw Flaw("it holds more than one stream");
  // If the last page's granule position is 0 or -1, the file is cut within its headers or within a
  // packet. libsndfile would leak memory in refusing the former.
  const std::uint32_t granule_position = number_at(bytes, bytes.rfind("OggS") + 6, 4);
  if (granule_position == 0 || granule_position == 0xFFFFFFFF) throw Flaw(cut_short);
  return decode_with_sndfile(bytes, true);
}

/// libsndfile reads MP3 with mpg123 too, but stops at a length that it may only have guessed from
/// the first frame's bit rate.
Samples decode_mp3(std::string_view bytes) {
  MemoryReader reader = {bytes};
  const std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> owner(mpg123_new(nullptr, nullptr),
                                                                       mpg123_delete);
  mpg123_handle* const mp3 = owner.get();
  const auto check = [](int result) {
    if (result != MPG123_OK) throw Flaw("the file is damaged or cut short");
  };
  check(mpg123_param(mp3, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_FORCE_FLOAT, 0));
  check(mpg123_param(mp3, MPG123_RESYNC_LIMIT, -1, 0));  // passes over tags of any kind
  check(mpg123_replace_reader_handle(
      mp3,
      [](void* self, void* to, std::size_t count) -> ssize_t {
        return MemoryReader::of(self).read(to, static_cast<std::int64_t>(count));
      },
      [](void* self, off_t offset, int whence) -> off_t {
        return MemoryReader::of(self).seek(offset, whence);
      },
      nullptr));
  check(mpg123_open_handle(mp3, &reader));
  long rate = 0;
  int channels = 0;
  check(mpg123_getformat(mp3, &rate, &channels, nullptr));

  // Only a file with an encoder's header, which also gives its delay, declares its length.
  long delay = -1;
  mpg123_getstate(mp3, MPG123_ENC_DELAY, &delay, nullptr);
  const std::int64_t declared = delay >= 0 ? mpg123_length(mp3) : 0;
  check(mpg123_scan(mp3));
  Downmix downmix(rate, channels, mpg123_length(mp3));
  for (int result = MPG123_OK; result != MPG123_DONE;) {
    std::size_t written = 0;
    result = mpg123_read(mp3, downmix.block().data(), downmix.block().size_bytes(), &written);
    if (result == MPG123_NEW_FORMAT) throw Flaw("its sample rate or channels change midway");
    if (result != MPG123_DONE) check(result);
    downmix.add_block(written / sizeof(float) / channels);
  }
  if (downmix.frames() < declared) throw Flaw("a part of it is missing");
  return std::move(downmix).finish();
}

struct SoundFormat {
  std::string_view name;
  std::string_view signature;
  Samples (*decode)(std::string_view) = nullptr;
};

constexpr SoundFormat sound_formats[] = {
    {"WAV", "RIF?????WAVE", decode_wav},
    {"WAV", "RF64????WAVE", decode_wav},
    {"FLAC", "fLaC", decode_flac},
    {"Ogg", "OggS", decode_ogg},
    {"MP3", "\xff\xfa", decode_mp3},  // MPEG 1, 2 and 2.5, each with and without checksums
    {"MP3", "\xff\xfb", decode_mp3},
    {"MP3", "\xff\xf2", decode_mp3},
    {"MP3", "\xff\xf3", decode_mp3},
    {"MP3", "\xff\xe2", decode_mp3},
    {"MP3", "\xff\xe3", decode_mp3},
    {"M4A", "????ftypM4A"},
    {"MP4", "????ftyp"},
    {"WebM or Matroska", "\x1a\x45\xdf\xa3"},
    {"AAC", "\xff\xf1"},
    {"AAC", "\xff\xf9"},
    {"AIFF", "FORM????AIF"},
    {"CAF", "caff"},
    {"WMA", "\x30\x26\xb2\x75"},
    {"AMR", "#!AMR"},
    {"AU", ".snd"},
    {"AVI", "RIFF????AVI "},
};

/// Taggers put ID3 tags, and at times some padding, before a file of any format.
std::string_view without_tags(std::string_view bytes) {
  constexpr std::size_t header = 10;
  while (bytes.starts_with("ID3") && bytes.size() >= header) {
    const bool has_footer = (bytes[5] & 0x10) != 0;
    std::size_t size = 0;
    for (const char byte : bytes.substr(6, 4)) size = size << 7 | (byte & 0x7F);
    const std::size_t end = size + (has_footer ? 2 : 1) * header;
    bytes.remove_prefix(std::min(bytes.find_first_not_of('\0', end), bytes.size()));
  }
  return bytes;
}

}  // namespace

std::vector<float> decode_sound(std::string_view bytes) {
  constexpr std::string_view expected = "expected WAV, FLAC, MP3 or Ogg";
  constexpr std::string_view convert = "`ffmpeg -i FILE -ar 16000 -ac 1 clip.wav`";
  if (bytes.empty()) throw Error(fmt::format("{}, found an empty file", expected));
  bytes = without_tags(bytes);
  const auto* const format = std::ranges::find_if(
      sound_formats, [&](const SoundFormat& each) { return has_signature(bytes, each.signature); });
  const bool is_known = format != std::end(sound_formats);
  if (!is_known || format->decode == nullptr) {
    throw Error(fmt::format("{}, found {}; convert it with {}", expected,
                            is_known ? format->name : "none of them", convert));
  }
  try {
    return format->decode(bytes);
  } catch (const Flaw& flaw) {
    throw Error(fmt::format("cannot read the {}: {}; {} may recover it", format->name, flaw.what(),
                            convert));
  }
}

}  // namespace carat::codec
