#include "carat/audio.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "carat/error.h"
#include "engine/text/audio_pieces.h"

namespace carat {

Audio::Audio(std::span<const float> samples) {
  constexpr std::size_t second = sample_rate;
  if (samples.empty()) throw Error("the audio clip is empty");
  if (samples.size() > max_seconds * second) {
    throw Error(fmt::format("expected an audio clip of at most {} seconds, found {}", max_seconds,
                            (samples.size() + second - 1) / second));
  }
  const auto bad = std::ranges::find_if(samples, [](float value) { return !std::isfinite(value); });
  if (bad != samples.end()) {
    throw Error(fmt::format("audio sample {}: expected a finite number, found {}",
                            bad - samples.begin(), *bad));
  }
  storage_ = std::make_shared<const std::vector<float>>(samples.begin(), samples.end());
  samples_ = *storage_;
}

std::vector<Audio> Audio::pieces() const {
  std::vector<Audio> pieces;
  for (const std::span<const float> piece : divide_into_pieces(samples_))
    pieces.emplace_back(*this).samples_ = piece;
  return pieces;
}

}  // namespace carat
