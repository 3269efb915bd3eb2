#include <cmath>

#include "kernels/cpu/encoder/encoder_thread.h"

namespace carat::kernels::encoder {
namespace {

/// The bands of queries that share one pass over a head's keys and values, which outgrow the cache.
constexpr int query_bands = 4;

/// For each half of a head, the cosines of its pairs and then their sines.
void compute_cos_sin(const EncoderThread& thread, const Attention& op, int band, Line* cos_sin) {
  const int pairs = op.head_size / 4;
  for (int pair = 0; pair < pairs; ++pair) {
    const float frequency = std::pow(op.rope_base, -static_cast<float>(pair) / pairs);
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto [x, y] = thread.patch(op.output, band, lane);
      for (int half = 0; half < 2; ++half) {
        const float angle = static_cast<float>(half == 0 ? x : y) * frequency;
        cos_sin[2 * half * pairs + pair].lanes[lane] = std::cos(angle);
        cos_sin[(2 * half + 1) * pairs + pair].lanes[lane] = std::sin(angle);
      }
    }
  }
}

void prepare_heads(const EncoderThread& thread, const Attention& op, int band) {
  Line* const cos_sin = thread.scratch.inputs;
  compute_cos_sin(thread, op, band, cos_sin);
  const int half = op.head_size / 2;
  const auto prepare = [&](Buffer buffer, Vector weights, bool turned) {
    for (int column = 0; column < buffer.width; column += op.head_size) {
      Line* const head = thread.band(buffer, band) + column;
      thread.kernels.bands.normalise(
          {head, op.head_size, false, op.epsilon, 1, weights.data(), nullptr, false, head});
      if (!turned) continue;
      for (const int first : {0, half})
        thread.kernels.rope(head[first].lanes, cos_sin[first].lanes, half * band_rows);
    }
  };
  prepare(op.output, op.query_weights, true);
  prepare(op.keys, op.key_weights, true);
  prepare(op.values, {}, false);
}

void attend_in_head(const EncoderThread& thread, const Attention& op, int head, int first_band,
                    int bands) {
  const auto head_of = [&](Buffer buffer, int band) {
    return thread.band(buffer, band) + head * op.head_size;
  };
  auto& sums = thread.scratch.sums;
  BandSoftmax softmax[query_bands] = {};
  for (int band = 0; band < bands; ++band) {
    std::ranges::fill(softmax[band].peak.lanes, std::numeric_limits<float>::lowest());
    std::fill_n(sums[band], op.head_size, Line{});
  }
  for (int key_band = 0; key_band < thread.bands(op.keys); ++key_band) {
    for (int band = 0; band < bands; ++band) {
      thread.kernels.bands.attend({.queries = head_of(op.output, first_band + band),
                                   .keys = head_of(op.keys, key_band),
                                   .values = head_of(op.values, key_band),
                                   .head_size = op.head_size,
                                   .key_count = thread.rows_in(op.keys, key_band),
                                   .softmax = &softmax[band],
                                   .sums = sums[band]});
    }
  }
  for (int band = 0; band < bands; ++band) {
    Line* const output = head_of(op.output, first_band + band);
    for (int column = 0; column < op.head_size; ++column) {
      for (int lane = 0; lane < band_rows; ++lane)
        output[column].lanes[lane] =
            sums[band][column].lanes[lane] / softmax[band].total.lanes[lane];
    }
  }
}

}  // namespace

void run(EncoderThread& thread, const Attention& op) {
  const int bands = thread.bands(op.output);
  thread.parallel_for(bands, [&](int band) { prepare_heads(thread, op, band); });

  const int groups = divide_up(bands, query_bands);
  thread.parallel_for(op.output.width / op.head_size * groups, [&](int unit) {
    const int first_band = unit % groups * query_bands;
    attend_in_head(thread, op, unit / groups, first_band,
                   std::min(query_bands, bands - first_band));
  });
}

}  // namespace carat::kernels::encoder
