// The encoder's kernels; encoder/bands.h declares them and describes the layout.
#pragma once

#include "kernels/cpu/encoder/bands.h"
#include "kernels/cpu/simd/vector.h"

namespace carat::kernels::encoder {

template <class Isa>
class BandLoops {
 public:
  static constexpr BandKernels kernels() { return {clamp, multiply, normalise, attend, gate}; }

 private:
  using Floats = typename Isa::Floats;
  static constexpr int step = cpu::lanes<Isa>;

  /// A tile is the sums that stay in registers: as many as the quantised matmul's integer and float
  /// sums together. With 32 registers, 11 loads feed 24 multiply-adds; with 16, 7 feed 12.
  static constexpr int tile_vectors = 3;
  static constexpr int tile_lanes = tile_vectors * step;
  static constexpr int tile_rows =
      (2 * Isa::band_vectors * Isa::band_weight_rows + tile_vectors - 1) / tile_vectors;
  static_assert(8 % tile_rows == 0 && band_rows % tile_lanes == 0);

  static Floats load(const Line& line, int lane) { return Floats::load_aligned(line.lanes + lane); }
  static void store(Floats value, Line& line, int lane) { value.store_aligned(line.lanes + lane); }

  /// sums[r] = start(r, lane) + the sum of factors[r * RowStride + i * Stride] * lines[i], for
  /// every i below `count`. Calls `meanwhile` once for each line that a tile reads.
  template <int RowStride, int Stride>
  static void accumulate(const float* factors, int rows, const Line* lines, int count, Line* sums,
                         const auto& start, const auto& meanwhile) {
    for (int lane = 0; lane < band_rows; lane += tile_lanes) {
      for (int row = 0; row < rows; row += tile_rows) {
        Floats tile[tile_rows * tile_vectors];
#pragma GCC unroll 24
        for (int t = 0; t < tile_rows * tile_vectors; ++t)
          tile[t] = start(row + t / tile_vectors, lane + t % tile_vectors * step);
        const float* factor = factors + row * RowStride;
#pragma GCC unroll 2
        for (const Line* line = lines; line < lines + count; ++line, factor += Stride) {
          meanwhile();
#pragma GCC unroll 24
          for (int t = 0; t < tile_rows * tile_vectors; ++t) {
            tile[t] = cpu::fused<Isa>(Floats(factor[t / tile_vectors * RowStride]),
                                      load(*line, lane + t % tile_vectors * step), tile[t]);
          }
        }
#pragma GCC unroll 24
        for (int t = 0; t < tile_rows * tile_vectors; ++t)
          store(tile[t], sums[row + t / tile_vectors], lane + t % tile_vectors * step);
      }
    }
  }

  [[gnu::flatten]] static void clamp(const Line* input, int columns, float low, float high,
                                     Line* output) {
    for (int column = 0; column < columns; ++column) {
      for (int lane = 0; lane < band_rows; lane += step) {
        store(xsimd::clip(load(input[column], lane), Floats(low), Floats(high)), output[column],
              lane);
      }
    }
  }

  [[gnu::flatten]] static void multiply(const BandMatMul& task) {
    // At this pace, 128 rows of weights fetch as many inputs as they read.
    constexpr int pace = (sizeof(Line) * tile_rows * tile_lanes / band_rows + 127) / 128;
    const auto* next = reinterpret_cast<const std::byte*>(task.next_inputs);
    Line* const sums = task.sums;
    accumulate<panel_columns, 1>(
        task.weights[0], task.weight_rows, task.inputs, task.columns, sums,
        [&](int row, int lane) { return load(sums[row], lane); },
        [&] { __builtin_prefetch(next += pace, 0, 2); });
  }

  [[gnu::flatten]] static void normalise(const BandNorm& task) {
    for (int first = 0; first < band_rows; first += tile_lanes) {
      const auto each_vector = [&](const auto& body) {
        for (int column = 0; column < task.columns; ++column) {
#pragma GCC unroll 3
          for (int v = 0; v < tile_vectors; ++v)
            body(v, column, load(task.input[column], first + v * step));
        }
      };
      const auto count = static_cast<float>(task.columns);
      Floats means[tile_vectors] = {0.0F, 0.0F, 0.0F};
      if (task.centred) {
        // Summing differences from the first value gives a constant row an exact mean, so its tiny
        // variance has no error to magnify.
        const auto origin = [&](int v) { return load(task.input[0], first + v * step); };
        each_vector([&](int v, int /*column*/, Floats x) { means[v] += x - origin(v); });
        for (int v = 0; v < tile_vectors; ++v) means[v] = origin(v) + means[v] / count;
      }
      Floats factors[tile_vectors] = {0.0F, 0.0F, 0.0F};
      each_vector([&](int v, int /*column*/, Floats x) {
        factors[v] = cpu::fused<Isa>(x - means[v], x - means[v], factors[v]);
      });
      for (Floats& factor : factors)
        factor = task.scale / xsimd::sqrt(factor / count + task.epsilon);
      each_vector([&](int v, int column, Floats x) {
        Floats y = (x - means[v]) * factors[v];
        if (task.weights != nullptr) y = y * task.weights[column];
        if (task.bias != nullptr) y = y + task.bias[column];
        if (task.adds) y += load(task.output[column], first + v * step);
        store(y, task.output[column], first + v * step);
      });
    }
  }

  [[gnu::flatten]] static void attend(const BandAttention& task) {
    Line weights[band_rows];
    Line decays;
    Line* const sums = task.sums;
    accumulate<1, band_rows>(
        task.keys->lanes, band_rows, task.queries, task.head_size, weights,
        [](int /*key*/, int /*lane*/) { return Floats(0.0F); }, [] {});
    for (int lane = 0; lane < band_rows; lane += step)
      store(weigh(weights, task.key_count, lane, *task.softmax), decays, lane);
    accumulate<band_rows, 1>(
        task.values->lanes, task.head_size, weights, task.key_count, sums,
        [&](int column, int lane) { return load(sums[column], lane) * load(decays, lane); }, [] {});
  }

  [[gnu::flatten]] static void gate(const Line* input, const Line* gates, int columns,
                                    Line* output) {
    // A gate of 2^-64 is shut, and its products are still too large to be slow subnormals.
    const Floats limit(64.0F);
    for (int column = 0; column < columns; ++column) {
      for (int lane = 0; lane < band_rows; lane += step) {
        const Floats exponent = load(gates[column], lane) * -cpu::log2_e;
        const Floats power = cpu::power_of_two<Isa>(xsimd::clip(exponent, -limit, limit));
        store(load(input[column], lane) / (power + 1.0F), output[column], lane);
      }
    }
  }

  /// Turns a vector of queries' scores into weights, and returns by how much earlier ones shrink.
  static Floats weigh(Line* scores, int keys, int lane, BandSoftmax& softmax) {
    Floats peak = load(softmax.peak, lane);
    for (int key = 0; key < keys; ++key) peak = xsimd::max(peak, load(scores[key], lane));
    // A weight of 2^-64 changes no sum, and its products are still too large to be slow subnormals.
    const auto weight_of = [&](Floats score) {
      return cpu::power_of_two<Isa>(xsimd::max((score - peak) * cpu::log2_e, Floats(-64.0F)));
    };
    const Floats decay = weight_of(load(softmax.peak, lane));
    Floats total = load(softmax.total, lane) * decay;
    for (int key = 0; key < keys; ++key) {
      const Floats weight = weight_of(load(scores[key], lane));
      store(weight, scores[key], lane);
      total += weight;
    }
    store(peak, softmax.peak, lane);
    store(total, softmax.total, lane);
    return decay;
  }
};

}  // namespace carat::kernels::encoder
