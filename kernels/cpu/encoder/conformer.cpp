// The ops that only audio needs. Beside the matmuls they take little of the time.
#include <cmath>

#include "kernels/cpu/encoder/encoder_thread.h"

namespace carat::kernels::encoder {
namespace {

/// One column of a band, after the last rows of the band before it. Zeros precede the first band.
class History {
 public:
  History(const EncoderThread& thread, Buffer buffer, int band, int column) {
    if (band > 0) {
      const float* const earlier = thread.band(buffer, band - 1)[column].lanes;
      std::copy_n(earlier + band_rows - max_window, max_window, values_);
    }
    std::copy_n(thread.band(buffer, band)[column].lanes, band_rows, values_ + max_window);
  }

  /// The value of the row that lies `distance` before a lane's.
  float before(int lane, int distance) const { return values_[max_window + lane - distance]; }

 private:
  float values_[max_window + band_rows] = {};
};

/// Gathers what `count` of a filter's taps see at one frequency of a band of the output (im2col).
void gather_taps(const EncoderThread& thread, const Subsample& op, int band, int frequency,
                 int first_tap, int count) {
  const int input_rows = thread.source.rows(op.input);
  for (int tap = first_tap; tap < first_tap + count; ++tap) {
    Line& line = thread.scratch.inputs[tap - first_tap];
    line = {};
    const int column = (2 * frequency + tap % 3 - 1) * op.input_channels + tap / 9;
    if (column < 0) continue;
    for (int lane = 0; lane < band_rows; ++lane) {
      const int row = 2 * (band * band_rows + lane) + tap / 3 % 3 - 1;
      if (row >= 0 && row < input_rows)
        line.lanes[lane] = thread.band(op.input, row / band_rows)[column].lanes[row % band_rows];
    }
  }
}

void subsample_frequency(const EncoderThread& thread, const Subsample& op, int band,
                         int frequency) {
  static_assert(max_channels <= unit_weight_rows);
  const BandKernels& kernels = thread.kernels.bands;
  Scratch& scratch = thread.scratch;
  const auto channels = static_cast<int>(op.weights.size());
  const int taps = 9 * op.input_channels;
  Line* const sums = scratch.sums[0];
  std::fill_n(sums, channels, Line{});
  for (int first = 0; first < taps; first += panel_columns) {
    const int count = std::min(panel_columns, taps - first);
    gather_taps(thread, op, band, frequency, first, count);
    for (int channel = 0; channel < channels; ++channel)
      std::copy_n(&op.filters[channel * taps + first], count, scratch.panel[channel]);
    kernels.multiply({scratch.panel, channels, count, scratch.inputs, sums, scratch.inputs});
  }
  kernels.normalise({sums, channels, true, op.epsilon, 1, op.weights.data(), nullptr, false, sums});
  kernels.clamp(sums, channels, 0, Bounds().high,
                thread.band(op.output, band) + frequency * channels);
}

/// Line d holds the softmax weight that each lane gives to the row d before it.
using WindowWeights = std::array<Line, max_window>;

WindowWeights weigh_window(const EncoderThread& thread, const LocalAttention& op, int band,
                           int first_column) {
  const int window = op.positions.fixed_rows;
  WindowWeights scores = {};
  for (int i = 0; i < std::ssize(op.query_weights); ++i) {
    const int column = first_column + i;
    Line queries = thread.band(op.output, band)[column];
    for (float& query : queries.lanes) query *= op.query_weights[i] * op.query_scale;
    const History keys(thread, op.keys, band, column);
    for (int distance = 0; distance < window; ++distance) {
      const float position = thread.band(op.positions, 0)[column].lanes[distance];
      for (int lane = 0; lane < band_rows; ++lane) {
        scores[distance].lanes[lane] +=
            queries.lanes[lane] * (keys.before(lane, distance) * op.key_scale + position);
      }
    }
  }
  thread.kernels.soft_cap(scores[0].lanes, op.cap, window * band_rows);

  WindowWeights weights = {};
  for (int lane = 0; lane < band_rows; ++lane) {
    const int visible = std::min(window, band * band_rows + lane + 1);
    float total = 0;
    for (int distance = 0; distance < visible; ++distance)
      total += weights[distance].lanes[lane] = std::exp(scores[distance].lanes[lane]);
    for (int distance = 0; distance < visible; ++distance) weights[distance].lanes[lane] /= total;
  }
  return weights;
}

}  // namespace

void run(EncoderThread& thread, const Frames& op) {
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    Line* const output = thread.band(op.output, band);
    for (int lane = 0; lane < band_rows; ++lane) {
      const float* const frame =
          thread.source.frames + thread.patch(op.output, band, lane).y * op.output.width;
      for (int column = 0; column < op.output.width; ++column)
        output[column].lanes[lane] = frame[column];
    }
  });
}

void run(EncoderThread& thread, const Subsample& op) {
  const int frequencies = op.output.width / static_cast<int>(op.weights.size());
  thread.parallel_for(thread.bands(op.output) * frequencies, [&](int unit) {
    subsample_frequency(thread, op, unit / frequencies, unit % frequencies);
  });
}

void run(EncoderThread& thread, const Sinusoids& op) {
  const int half = op.output.width / 2;
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    Line* const output = thread.band(op.output, band);
    for (int i = 0; i < half; ++i) {
      const float frequency = std::pow(op.base, -static_cast<float>(i) / (half - 1));
      for (int lane = 0; lane < band_rows; ++lane) {
        const float angle = static_cast<float>(band * band_rows + lane) * frequency;
        output[i].lanes[lane] = std::sin(angle);
        output[half + i].lanes[lane] = std::cos(angle);
      }
    }
  });
}

void run(EncoderThread& thread, const LocalAttention& op) {
  const auto head_size = static_cast<int>(op.query_weights.size());
  const int heads = op.output.width / head_size;
  thread.parallel_for(thread.bands(op.output) * heads, [&](int unit) {
    const int band = unit / heads;
    const int first_column = unit % heads * head_size;
    const WindowWeights weights = weigh_window(thread, op, band, first_column);
    for (int column = first_column; column < first_column + head_size; ++column) {
      const History values(thread, op.values, band, column);
      Line sums = {};
      for (int distance = 0; distance < op.positions.fixed_rows; ++distance) {
        for (int lane = 0; lane < band_rows; ++lane)
          sums.lanes[lane] += weights[distance].lanes[lane] * values.before(lane, distance);
      }
      thread.band(op.output, band)[column] = sums;
    }
  });
}

void run(EncoderThread& thread, const GatedConvolution& op) {
  const int width = op.output.width;
  const int taps = op.taps();
  thread.parallel_for(thread.bands(op.input), [&](int band) {
    Line* const input = thread.band(op.input, band);
    thread.kernels.bands.gate(input, input + width, width, input);
  });
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    for (int column = 0; column < width; ++column) {
      const History gated(thread, op.input, band, column);
      Line sums = {};
      for (int tap = 0; tap < taps; ++tap) {
        const float weight = op.filters[column * taps + tap];
        for (int lane = 0; lane < band_rows; ++lane)
          sums.lanes[lane] += weight * gated.before(lane, taps - 1 - tap);
      }
      thread.band(op.output, band)[column] = sums;
    }
  });
}

}  // namespace carat::kernels::encoder
