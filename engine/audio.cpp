#include "carat/audio.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "carat/error.h"
#include "engine/multimodal/audio_frames.h"

namespace carat {
namespace {

constexpr std::size_t second = Audio::sample_rate;
constexpr std::size_t longest_piece = Audio::piece_seconds * second;

/// Returns where the first piece of a long clip ends: in the quietest 160 ms of its last five
/// seconds, which is most likely a pause between words. It leaves at least a second for the rest.
std::size_t end_of_piece(std::span<const float> samples) {
  constexpr std::size_t token = multimodal::token_samples;
  const std::size_t latest = std::min(longest_piece, (samples.size() - second) / token * token);
  std::size_t best = latest;
  float least = std::numeric_limits<float>::infinity();
  for (std::size_t end = latest; end >= longest_piece - 5 * second; end -= token) {
    const std::span around = samples.subspan(end - 2 * token, 4 * token);
    const float energy = std::transform_reduce(around.begin(), around.end(), around.begin(), 0.0F);
    if (energy >= least) continue;
    least = energy;
    best = end;
  }
  return best;
}

}  // namespace

Audio::Audio(std::span<const float> samples) {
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
  for (std::span<const float> rest = samples_; !rest.empty();) {
    const std::size_t size = rest.size() > longest_piece ? end_of_piece(rest) : rest.size();
    pieces.emplace_back(*this).samples_ = rest.first(size);
    rest = rest.subspan(size);
  }
  return pieces;
}

}  // namespace carat
