// Divides a long clip into the pieces that a prompt holds one after another.
#pragma once

#include <span>
#include <vector>

namespace carat {

inline constexpr int audio_token_samples = 640;  ///< a token is 40 ms

/// Each piece has at most `Audio::piece_seconds`, and all but the last end at a quiet moment.
std::vector<std::span<const float>> divide_into_pieces(std::span<const float> samples);

}  // namespace carat
