// The front ends of the audio encoders: from a clip's samples to the frames that they read.
#pragma once

#include <span>
#include <vector>

#include "engine/text/audio_pieces.h"

namespace carat::multimodal {

inline constexpr int mel_bins = 128;
inline constexpr int mel_hop = 160;  ///< samples from one frame of the spectrogram to the next
inline constexpr int frame_samples = audio_token_samples;  ///< a raw frame becomes one token

/// Returns the log-mel spectrogram that the conformer of E2B and E4B reads: a row of `mel_bins` for
/// every 10 ms. A clip of 10 ms or less has none.
std::vector<float> log_mel_frames(std::span<const float> samples, int threads);

/// Returns the frames that 12B reads: the samples themselves, and zeros to fill the last frame.
std::vector<float> raw_frames(std::span<const float> samples);

}  // namespace carat::multimodal
