// One thread's view of an image or clip that is being encoded. Every thread walks all the ops, as
// kernels/cpu/work_stealing.h describes.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/work_stealing.h"
#include "kernels/encoder_ops.h"

namespace carat::kernels::encoder {

/// A unit of a matmul has this many rows of weights, which makes fetching a band of inputs cheap,
/// and up to this many bands, which makes converting the weights to f32 cheap.
inline constexpr int unit_weight_rows = 128;
inline constexpr int unit_bands = 16;

/// A thread's own memory, which stays in its second-level cache.
struct Scratch {
  float panel[unit_weight_rows][panel_columns];
  Line inputs[panel_columns];
  Line sums[unit_bands][unit_weight_rows];
};

using cpu::divide_up;

struct EncoderThread {
  const Source& source;
  const cpu::Kernels& kernels;
  std::span<Line* const> slots;
  Scratch& scratch;
  const std::stop_token& stop;
  cpu::PoolThread pool;

  int bands(Buffer buffer) const { return divide_up(source.rows(buffer), band_rows); }
  int rows_in(Buffer buffer, int band) const {
    return std::min(band_rows, source.rows(buffer) - band * band_rows);
  }
  Line* band(Buffer buffer, std::ptrdiff_t index) const {
    return slots[buffer.slot] + index * buffer.width;
  }

  struct Patch {
    int x;
    int y;
  };
  /// Spare lanes get the last row's.
  Patch patch(Buffer buffer, int band, int lane) const {
    const int row = std::min(band * band_rows + lane, source.rows(buffer) - 1);
    return {row % source.columns(buffer), row / source.columns(buffer)};
  }

  /// Once a stop is requested, the rest of every op is skipped.
  template <class Work>
  void parallel_for(int units, const Work& work) {
    pool.parallel_for(units, [&](int unit) {
      if (!stop.stop_requested()) work(unit);
    });
  }
};

void run(EncoderThread& thread, const Patchify& op);
void run(EncoderThread& thread, const Frames& op);
void run(EncoderThread& thread, const MatMul& op);
void run(EncoderThread& thread, const Norm& op);
void run(EncoderThread& thread, const AddPositions& op);
void run(EncoderThread& thread, const Attention& op);
void run(EncoderThread& thread, const Pool& op);
void run(EncoderThread& thread, const Subsample& op);
void run(EncoderThread& thread, const Sinusoids& op);
void run(EncoderThread& thread, const LocalAttention& op);
void run(EncoderThread& thread, const GatedConvolution& op);

}  // namespace carat::kernels::encoder
