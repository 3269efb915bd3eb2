#include <cmath>

#include "kernels/cpu/encoder/worker.h"

namespace carat::kernels::encoder {
namespace {

/// The bands of queries that share one pass over a head's keys and values, which outgrow the cache.
constexpr int query_bands = 4;

/// For each half of a head, the cosines of its pairs and then their sines.
void compute_cos_sin(const Worker& worker, const Attention& step, int band, Line* cos_sin) {
  const int pairs = step.head_size / 4;
  for (int pair = 0; pair < pairs; ++pair) {
    const float frequency = std::pow(step.rope_base, -static_cast<float>(pair) / pairs);
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto [x, y] = worker.square(step.output, band, lane);
      for (int half = 0; half < 2; ++half) {
        const float angle = static_cast<float>(half == 0 ? x : y) * frequency;
        cos_sin[2 * half * pairs + pair].lanes[lane] = std::cos(angle);
        cos_sin[(2 * half + 1) * pairs + pair].lanes[lane] = std::sin(angle);
      }
    }
  }
}

void prepare_heads(const Worker& worker, const Attention& step, int band) {
  Line* const cos_sin = worker.scratch.inputs;
  compute_cos_sin(worker, step, band, cos_sin);
  const int half = step.head_size / 2;
  const auto prepare = [&](Buffer buffer, Vector weights, bool turned) {
    for (int column = 0; column < buffer.width; column += step.head_size) {
      Line* const head = worker.band(buffer, band) + column;
      worker.kernels.bands.normalise(
          {head, step.head_size, false, step.epsilon, weights.data(), nullptr, false, head});
      if (!turned) continue;
      for (const int first : {0, half})
        worker.kernels.rope(head[first].lanes, cos_sin[first].lanes, half * band_rows);
    }
  };
  prepare(step.output, step.query_weights, true);
  prepare(step.keys, step.key_weights, true);
  prepare(step.values, {}, false);
}

void attend_in_head(const Worker& worker, const Attention& step, int head, int first_band,
                    int bands) {
  const auto head_of = [&](Buffer buffer, int band) {
    return worker.band(buffer, band) + head * step.head_size;
  };
  auto& sums = worker.scratch.sums;
  BandSoftmax softmax[query_bands] = {};
  for (int band = 0; band < bands; ++band) {
    std::ranges::fill(softmax[band].peak.lanes, std::numeric_limits<float>::lowest());
    std::fill_n(sums[band], step.head_size, Line{});
  }
  for (int key_band = 0; key_band < worker.bands(step.keys); ++key_band) {
    for (int band = 0; band < bands; ++band) {
      worker.kernels.bands.attend({.queries = head_of(step.output, first_band + band),
                                   .keys = head_of(step.keys, key_band),
                                   .values = head_of(step.values, key_band),
                                   .head_size = step.head_size,
                                   .key_count = worker.rows_in(step.keys, key_band),
                                   .softmax = &softmax[band],
                                   .sums = sums[band]});
    }
  }
  for (int band = 0; band < bands; ++band) {
    Line* const output = head_of(step.output, first_band + band);
    for (int column = 0; column < step.head_size; ++column) {
      for (int lane = 0; lane < band_rows; ++lane)
        output[column].lanes[lane] =
            sums[band][column].lanes[lane] / softmax[band].total.lanes[lane];
    }
  }
}

}  // namespace

void run(Worker& worker, const Attention& step) {
  const int bands = worker.bands(step.output);
  worker.share(bands, [&](int band) { prepare_heads(worker, step, band); });

  const int groups = divide_up(bands, query_bands);
  worker.share(step.output.width / step.head_size * groups, [&](int unit) {
    const int first_band = unit % groups * query_bands;
    attend_in_head(worker, step, unit / groups, first_band,
                   std::min(query_bands, bands - first_band));
  });
}

}  // namespace carat::kernels::encoder
