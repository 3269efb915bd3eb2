#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "carat/export.h"

namespace carat {

/// An audio clip, as the audio encoder reads it. A second takes 25 tokens. Copies share the
/// samples.
class CARAT_EXPORT Audio {
 public:
  static constexpr int sample_rate = 16000;
  static constexpr int max_seconds = 3600;
  static constexpr int piece_seconds = 30;  ///< the most that the model hears as one clip

  /// `samples` are one channel at `sample_rate`, with full scale from -1 to 1. Throws Error if
  /// there are none or too many, or if one is not finite.
  explicit Audio(std::span<const float> samples);

  std::span<const float> samples() const { return samples_; }
  double seconds() const { return static_cast<double>(samples_.size()) / sample_rate; }

  /// Divides it at quiet moments into clips of at most `piece_seconds`. A prompt holds a long clip
  /// as these pieces, one after another.
  std::vector<Audio> pieces() const;

 private:
  std::shared_ptr<const std::vector<float>> storage_;
  std::span<const float> samples_;
};

/// An audio clip in a message.
struct AudioAttachment {
  Audio audio;
  std::size_t offset = 0;  ///< how many bytes of the text come before it
};

}  // namespace carat
