#include "engine/text/audio_pieces.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "carat/audio.h"

namespace carat {
namespace {

constexpr std::size_t second = Audio::sample_rate;
constexpr std::size_t longest_piece = Audio::piece_seconds * second;

/// Returns where the first piece of a long clip ends: in the quietest 160 ms of its last five
/// seconds, which is most likely a pause between words. It leaves at least a second for the rest.
std::size_t end_of_piece(std::span<const float> samples) {
  constexpr std::size_t token = audio_token_samples;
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

std::vector<std::span<const float>> divide_into_pieces(std::span<const float> samples) {
  std::vector<std::span<const float>> pieces;
  while (!samples.empty()) {
    const std::size_t size =
        samples.size() > longest_piece ? end_of_piece(samples) : samples.size();
    pieces.push_back(samples.first(size));
    samples = samples.subspan(size);
  }
  return pieces;
}

}  // namespace carat
