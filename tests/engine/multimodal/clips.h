// The inputs of tests/fixtures/audio/make.py, and the part of a result that it stores.
#pragma once

#include <cstdint>
#include <string>

#include "carat/audio.h"
#include "tests/engine/compare.h"

namespace carat::test {

/// It has more tokens than a band of the CPU or any tiny model's window, and an odd number.
inline constexpr const char* usual_clip = "sweep-40100";

/// A name is "sweep", "noise" or "silence", a dash and the number of samples.
inline Audio sample_clip(const std::string& name = usual_clip) {
  Floats samples(std::stoi(name.substr(name.find('-') + 1)));
  for (std::uint64_t i = 0; i < samples.size(); ++i) {
    const auto sawtooth = static_cast<float>((i * i / 997 + 5 * i) % 512) - 256;
    auto bits = static_cast<std::uint32_t>(i * 2654435761);
    bits = (bits ^ bits >> 15) * 2246822519U;
    if (name.starts_with("sweep")) samples[i] = sawtooth * (i / 1000 % 7 + 1) / 2048;
    if (name.starts_with("noise")) samples[i] = static_cast<float>(bits >> 16) / 32768 - 1;
  }
  return Audio(samples);
}

/// How far rows of `width` values are from those that are stored under a name.
inline double error_against(const std::string& fixture, std::span<const float> values, int width) {
  constexpr int max_rows = 64;
  const int rows = static_cast<int>(values.size()) / width;
  const int step = std::max((rows + max_rows - 1) / max_rows, 1);
  const int stride = width / stored_columns;
  Floats kept;
  for (int row = (rows - 1) % step; row < rows; row += step) {
    for (int column = row % stride; column < width; column += stride)
      kept.push_back(values[row * width + column]);
  }
  const Floats stored = read_fixture("audio/" + fixture);
  // 12B's embeddings of silence are zeros, which have no relative error.
  return kept == stored ? 0 : worst_row_error(kept, stored, stored_columns);
}

}  // namespace carat::test
