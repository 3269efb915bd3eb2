// One thread's view of a picture's run. Every thread walks all the steps; see
// kernels/cpu/work_stealing.h.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/work_stealing.h"
#include "kernels/encoder_ops.h"

namespace carat::kernels::encoder {

/// A unit of a product is so many rows of weights, which makes fetching a band of inputs cheap, by
/// up to so many bands, which makes widening the weights cheap.
inline constexpr int unit_weight_rows = 128;
inline constexpr int unit_bands = 16;

/// A thread's own memory, which stays in its second-level cache.
struct Scratch {
  float panel[unit_weight_rows][panel_columns];
  Line inputs[panel_columns];
  Line sums[unit_bands][unit_weight_rows];
};

using cpu::divide_up;

struct Worker {
  const Pixels& pixels;
  const cpu::Kernels& kernels;
  std::span<Line* const> slots;
  Scratch& scratch;
  const std::stop_token& stop;
  cpu::TeamMember team;

  int bands(Buffer buffer) const { return divide_up(pixels.rows(buffer), band_rows); }
  int rows_in(Buffer buffer, int band) const {
    return std::min(band_rows, pixels.rows(buffer) - band * band_rows);
  }
  Line* band(Buffer buffer, std::ptrdiff_t index) const {
    return slots[buffer.slot] + index * buffer.width;
  }

  struct Square {
    int x;
    int y;
  };
  /// Spare lanes get the last row's.
  Square square(Buffer buffer, int band, int lane) const {
    const int row = std::min(band * band_rows + lane, pixels.rows(buffer) - 1);
    return {row % pixels.columns(buffer), row / pixels.columns(buffer)};
  }

  /// Once a stop is requested, what is left of every step is skipped.
  template <class Work>
  void share(int units, const Work& work) {
    team.share_each(units, [&](int unit) {
      if (!stop.stop_requested()) work(unit);
    });
  }
};

void run(Worker& worker, const Patchify& step);
void run(Worker& worker, const MatMul& step);
void run(Worker& worker, const RmsNorm& step);
void run(Worker& worker, const AddPositions& step);
void run(Worker& worker, const Attention& step);
void run(Worker& worker, const Pool& step);

}  // namespace carat::kernels::encoder
