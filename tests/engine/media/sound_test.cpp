#include <sndfile.h>

#include <cmath>
#include <fstream>
#include <numbers>

#include "carat/media.h"
#include "engine/multimodal/audio_frames.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace carat {
namespace {

using test::contains;

std::string bytes_in(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Each is one second of a 440 Hz tone at half of full scale; see make.sh there.
std::string tone_file(const std::string& name) {
  return bytes_in(CARAT_SOURCE_DIR "/tests/fixtures/audio/files/" + name);
}

/// One second of 60 harmonics that reach 7 kHz and fade in and out, as a vowel might.
std::vector<double> vowel(int rate) {
  std::vector<double> samples(rate);
  for (int i = 0; i < rate; ++i) {
    const double angle = std::numbers::pi * i / rate;
    for (int k = 1; k <= 60; ++k) samples[i] += std::sin(2 * 117 * k * angle + k * k) / 40;
    samples[i] *= std::sin(angle);
  }
  return samples;
}

/// Rounds the samples to 16 bits, and writes them to every channel.
std::string saved(const std::vector<double>& samples, int format, int rate, int channels = 1) {
  const test::TemporaryFolder folder;
  SF_INFO info = {.frames = 0,
                  .samplerate = rate,
                  .channels = channels,
                  .format = format,
                  .sections = 0,
                  .seekable = 0};
  SNDFILE* const file = sf_open((folder / "clip").c_str(), SFM_WRITE, &info);
  REQUIRE(file != nullptr);
  sf_command(file, SFC_SET_SCALE_INT_FLOAT_WRITE, nullptr, SF_TRUE);
  std::vector<short> frames;
  for (const double sample : samples)
    frames.insert(frames.end(), channels, static_cast<short>(std::lround(sample * 32767)));
  sf_write_short(file, frames.data(), std::ssize(frames));
  sf_close(file);
  return bytes_in(folder / "clip");
}

constexpr int wav = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;

TEST_CASE("one clip has the same samples in every lossless file") {
  const std::vector<double> clip = vowel(16000);
  std::vector<float> expected(clip.size());
  std::ranges::transform(clip, expected.begin(),
                         [](double x) { return std::round(x * 32767) / 32768; });
  for (const int format : {wav, flac, SF_FORMAT_WAVEX | SF_FORMAT_PCM_24,
                           SF_FORMAT_WAV | SF_FORMAT_FLOAT, SF_FORMAT_RF64 | SF_FORMAT_PCM_32,
                           wav | SF_ENDIAN_BIG, SF_FORMAT_FLAC | SF_FORMAT_PCM_24}) {
    for (const int channels : {1, 2, 6}) {
      CAPTURE(format, channels);
      const Audio audio = media::decode_audio(saved(clip, format, 16000, channels));
      CHECK(std::ranges::equal(audio.samples(), expected));
    }
  }
}

TEST_CASE("one clip has nearly the same features at every rate") {
  const auto features = [](int rate) {
    const Audio audio = media::decode_audio(saved(vowel(rate), wav, rate));
    CHECK(audio.samples().size() == 16000);
    return multimodal::log_mel_frames(audio.samples(), 1);
  };
  const std::vector<float> expected = features(16000);
  for (const int rate : {22050, 44100, 48000, 96000}) {
    CAPTURE(rate);
    const std::vector<float> found = features(rate);
    REQUIRE(found.size() == expected.size());
    double squares = 0;
    for (std::size_t i = 0; i < found.size(); ++i) squares += std::pow(found[i] - expected[i], 2);
    // Features span about 7. What differs is the noise of 16 bits, in the empty bands.
    CHECK(std::sqrt(squares / found.size()) < 0.05);
  }
  CHECK(media::decode_audio(saved(std::vector(80000, 0.1), wav, 8000)).seconds() == 10);
}

TEST_CASE("lossy files give their tone, whole and in time") {
  const std::string name = GENERATE("tone.mp3", "vorbis.ogg", "opus.ogg");
  CAPTURE(name);
  const Audio audio = media::decode_audio(tone_file(name));
  REQUIRE(audio.samples().size() == 16000);
  double squares = 0;
  for (int i = 0; i < 16000; ++i)
    squares +=
        std::pow(audio.samples()[i] - std::sin(2 * std::numbers::pi * 440 * i / 16000) / 2, 2);
  CHECK(std::sqrt(squares / 16000) < 0.05);  // a delay of one sample would give 0.06
}

TEST_CASE("a file that misstates or omits its length is read to its end") {
  CHECK(media::decode_audio(tone_file("headerless.mp3")).seconds() >= 1);
  CHECK(media::decode_audio(tone_file("tone.mp3") + tone_file("tone.mp3")).seconds() >= 2);
  CHECK(media::decode_audio(tone_file("tone.mp3") + std::string(5000, 'x')).seconds() == 1);
  std::string piped = saved(vowel(8000), wav, 8000);
  for (const int at : {4, 40}) piped.replace(at, 4, "\xff\xff\xff\xff");
  CHECK(media::decode_audio(piped).seconds() == 1);
}

TEST_CASE("an empty, damaged or foreign audio file is refused") {
  const auto refused = [](const std::string& bytes, const std::string& message) {
    CHECK_THROWS_WITH(media::decode_audio(bytes), contains(message));
  };
  refused("", "an empty file");
  refused(saved({}, wav, 16000), "no samples");
  refused(saved({0}, wav, 100), "found 1 at 100 Hz");
  refused(std::string("\0\0\0 ftypM4A ", 12), "found M4A; convert it with `ffmpeg -i");
  refused("\x1a\x45\xdf\xa3", "found WebM");
  refused(saved({0}, SF_FORMAT_AIFF | SF_FORMAT_PCM_16, 16000), "found AIFF");
  refused("Hello", "found none of them");
  refused(tone_file("vorbis.ogg") + tone_file("opus.ogg"), "more than one stream");
  for (const std::string& whole :
       {saved(vowel(8000), wav, 8000), saved(vowel(8000), flac, 8000), tone_file("tone.mp3"),
        tone_file("vorbis.ogg"), tone_file("opus.ogg")}) {
    for (const std::size_t size : {std::size_t{50}, whole.size() / 2, whole.size() * 9 / 10})
      refused(whole.substr(0, size), "cannot read the");
  }
  CHECK_THROWS_WITH(media::read_audio("absent.wav"), contains("absent.wav"));
}

TEST_CASE("a recording over the limit is refused by its header alone") {
  std::string file = saved(vowel(8000), flac, 8000);
  file[22] = 2;  // adds 2^25 to the number of samples, which makes 70 minutes
  CHECK_THROWS_WITH(media::decode_audio(file), contains("over the limit of 60 minutes"));
}

}  // namespace
}  // namespace carat
