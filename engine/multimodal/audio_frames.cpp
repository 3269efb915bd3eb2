#include "engine/multimodal/audio_frames.h"

#include <unsupported/Eigen/FFT>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>

#include "carat/audio.h"

namespace carat::multimodal {
namespace {

constexpr int window_samples = 2 * mel_hop;
constexpr int fft_size = 512;
constexpr int fft_bins = fft_size / 2 + 1;
constexpr double mel_floor = 0.001;

/// The weights of a triangular filter, for the bins of the FFT from `first_bin` on.
struct MelFilter {
  int first_bin = 0;
  std::vector<double> weights;
};

/// The corners of the triangles are evenly spaced on the HTK mel scale, and each peaks at 1.
std::vector<MelFilter> make_mel_filters() {
  const auto corner = [](int index) {
    constexpr double nyquist = Audio::sample_rate / 2.0;
    const double hertz = 700 * (std::pow(1 + nyquist / 700, index / (mel_bins + 1.0)) - 1);
    return hertz * fft_size / Audio::sample_rate;
  };
  std::vector<MelFilter> filters(mel_bins);
  for (int i = 0; i < mel_bins; ++i) {
    const double low = corner(i);
    const double peak = corner(i + 1);
    const double high = corner(i + 2);
    filters[i].first_bin = static_cast<int>(low) + 1;
    for (int bin = filters[i].first_bin; bin < std::min<double>(high, fft_bins); ++bin)
      filters[i].weights.push_back(
          std::min((bin - low) / (peak - low), (high - bin) / (high - peak)));
  }
  return filters;
}

std::array<double, window_samples> make_hann_window() {
  std::array<double, window_samples> window = {};
  for (int i = 0; i < window_samples; ++i)
    window[i] = 0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / window_samples);
  return window;
}

/// The transform is in f64: the rounding errors of f32 beside a loud tone come near the floor.
void write_log_mel(std::span<const float> samples, int frame, Eigen::FFT<double>& fft,
                   float* output) {
  static const std::array window = make_hann_window();
  static const std::vector<MelFilter> filters = make_mel_filters();

  std::array<double, fft_size> windowed = {};
  const int first = (frame - 1) * mel_hop;
  for (int i = std::max(-first, 0); i < window_samples; ++i)
    windowed[i] = samples[first + i] * window[i];
  std::array<std::complex<double>, fft_size> spectrum;
  fft.fwd(spectrum.data(), windowed.data(), fft_size);

  // std::abs guards against overflow, which takes longer than the FFT.
  std::array<double, fft_bins> magnitudes = {};
  std::ranges::transform(
      std::span(spectrum).first(fft_bins), magnitudes.begin(), [](std::complex<double> value) {
        return std::sqrt(value.real() * value.real() + value.imag() * value.imag());
      });
  for (const MelFilter& filter : filters) {
    double sum = mel_floor;
    for (std::size_t i = 0; i < filter.weights.size(); ++i)
      sum += filter.weights[i] * magnitudes[filter.first_bin + i];
    *output++ = std::log(static_cast<float>(sum));
  }
}

}  // namespace

std::vector<float> log_mel_frames(std::span<const float> samples, int threads) {
  const int frames = (static_cast<int>(samples.size()) - 1) / mel_hop;
  std::vector<float> features(frames * mel_bins);
#pragma omp parallel num_threads(threads) if (threads > 1)
  {
    Eigen::FFT<double> fft;
#pragma omp for schedule(static)
    for (int frame = 0; frame < frames; ++frame)
      write_log_mel(samples, frame, fft, &features[frame * mel_bins]);
  }
  return features;
}

std::vector<float> raw_frames(std::span<const float> samples) {
  std::vector<float> frames((samples.size() + frame_samples - 1) / frame_samples * frame_samples);
  std::ranges::copy(samples, frames.begin());
  return frames;
}

}  // namespace carat::multimodal
