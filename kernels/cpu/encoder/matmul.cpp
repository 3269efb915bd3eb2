#include "kernels/cpu/encoder/worker.h"

namespace carat::kernels::encoder {
namespace {

/// With so many units a thread, little time is lost waiting for the last.
constexpr int units_a_thread = 6;

struct ProductUnit {
  Matrix weights;
  int first_output;
  int first_band;
  int bands;
};

void widen_panel(const Worker& worker, const Matrix& weights, int first_column, int columns) {
  // A panel's rows are too short for the processor to see them coming.
  constexpr int rows_ahead = 4;
  constexpr std::size_t cache_line = 64;
  const std::size_t offset = Matrix{weights.format, 1, first_column}.bytes();
  const std::size_t bytes = Matrix{weights.format, 1, columns}.bytes();
  const auto widen = worker.kernels.formats[static_cast<int>(weights.format)].dequantise;
  for (int row = -rows_ahead; row < weights.rows; ++row) {
    const std::byte* const ahead = weights.row(std::min(row + rows_ahead, weights.rows - 1));
    for (std::size_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(ahead + offset + at);
    if (row >= 0) widen(weights.row(row) + offset, columns, worker.scratch.panel[row]);
  }
}

void start_sums(const Worker& worker, const MatMul& step, const ProductUnit& unit) {
  for (int band = 0; band < unit.bands; ++band) {
    for (int row = 0; row < unit.weights.rows; ++row) {
      std::ranges::fill(worker.scratch.sums[band][row].lanes,
                        step.bias.empty() ? 0 : step.bias[unit.first_output + row]);
    }
  }
}

void add_products(const Worker& worker, const MatMul& step, const ProductUnit& unit) {
  Scratch& scratch = worker.scratch;
  for (int column = 0; column < step.input.width; column += panel_columns) {
    const int columns = std::min(panel_columns, step.input.width - column);
    const auto inputs = [&](int band) {
      return worker.band(step.input, unit.first_band + band) + column;
    };
    widen_panel(worker, unit.weights, column, columns);
    for (int band = 0; band < unit.bands; ++band) {
      worker.kernels.bands.clamp(inputs(band), columns, step.input_bounds.low,
                                 step.input_bounds.high, scratch.inputs);
      worker.kernels.bands.multiply(
          {.weights = scratch.panel,
           .weight_rows = unit.weights.rows,
           .columns = columns,
           .inputs = scratch.inputs,
           .sums = scratch.sums[band],
           .next_inputs = band + 1 < unit.bands ? inputs(band + 1) : inputs(0) + columns});
    }
  }
}

void write_outputs(const Worker& worker, const MatMul& step, const ProductUnit& unit) {
  for (int band = 0; band < unit.bands; ++band) {
    Line* const sums = worker.scratch.sums[band];
    Line* const output = worker.band(step.output, unit.first_band + band) + unit.first_output;
    worker.kernels.bands.clamp(sums, unit.weights.rows, step.output_bounds.low,
                               step.output_bounds.high, step.gated ? sums : output);
    if (step.gated) worker.kernels.geglu(output->lanes, sums->lanes, unit.weights.rows * band_rows);
  }
}

}  // namespace

void run(Worker& worker, const MatMul& step) {
  const int bands = worker.bands(step.input);
  const int panels = divide_up(step.matrix.rows, unit_weight_rows);
  const int groups = std::clamp(divide_up(units_a_thread * worker.team.threads(), panels),
                                divide_up(bands, unit_bands), bands);
  worker.share(groups * panels, [&](int index) {
    const int row = index % panels * unit_weight_rows;
    const int group = index / panels;
    const int first_band = bands * group / groups;
    const ProductUnit unit = {
        .weights = step.matrix.row_range(row, std::min(unit_weight_rows, step.matrix.rows - row)),
        .first_output = row,
        .first_band = first_band,
        .bands = bands * (group + 1) / groups - first_band};
    start_sums(worker, step, unit);
    add_products(worker, step, unit);
    write_outputs(worker, step, unit);
  });
}

}  // namespace carat::kernels::encoder
