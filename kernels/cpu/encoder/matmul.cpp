#include "kernels/cpu/encoder/encoder_thread.h"

namespace carat::kernels::encoder {
namespace {

/// With so many units a thread, little time is lost waiting for the last.
constexpr int units_a_thread = 6;

struct MatMulUnit {
  Matrix weights;
  int first_output;
  int first_band;
  int bands;
};

void widen_panel(const EncoderThread& thread, const Matrix& weights, int first_column,
                 int columns) {
  // A panel's rows are too short for the processor to see them coming.
  constexpr int rows_ahead = 4;
  constexpr std::size_t cache_line = 64;
  const std::size_t offset = Matrix{weights.format, 1, first_column}.bytes();
  const std::size_t bytes = Matrix{weights.format, 1, columns}.bytes();
  const auto widen = thread.kernels.formats[static_cast<int>(weights.format)].dequantise;
  for (int row = -rows_ahead; row < weights.rows; ++row) {
    const std::byte* const ahead = weights.row(std::min(row + rows_ahead, weights.rows - 1));
    for (std::size_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(ahead + offset + at);
    if (row >= 0) widen(weights.row(row) + offset, columns, thread.scratch.panel[row]);
  }
}

void start_sums(const EncoderThread& thread, const MatMul& op, const MatMulUnit& unit) {
  for (int band = 0; band < unit.bands; ++band) {
    for (int row = 0; row < unit.weights.rows; ++row) {
      std::ranges::fill(thread.scratch.sums[band][row].lanes,
                        op.bias.empty() ? 0 : op.bias[unit.first_output + row]);
    }
  }
}

void add_matmuls(const EncoderThread& thread, const MatMul& op, const MatMulUnit& unit) {
  Scratch& scratch = thread.scratch;
  for (int column = 0; column < op.input.width; column += panel_columns) {
    const int columns = std::min(panel_columns, op.input.width - column);
    const auto inputs = [&](int band) {
      return thread.band(op.input, unit.first_band + band) + column;
    };
    widen_panel(thread, unit.weights, column, columns);
    for (int band = 0; band < unit.bands; ++band) {
      thread.kernels.bands.clamp(inputs(band), columns, op.input_bounds.low, op.input_bounds.high,
                                 scratch.inputs);
      thread.kernels.bands.multiply(
          {.weights = scratch.panel,
           .weight_rows = unit.weights.rows,
           .columns = columns,
           .inputs = scratch.inputs,
           .sums = scratch.sums[band],
           .next_inputs = band + 1 < unit.bands ? inputs(band + 1) : inputs(0) + columns});
    }
  }
}

void write_outputs(const EncoderThread& thread, const MatMul& op, const MatMulUnit& unit) {
  for (int band = 0; band < unit.bands; ++band) {
    Line* const sums = thread.scratch.sums[band];
    Line* const output = thread.band(op.output, unit.first_band + band) + unit.first_output;
    const int columns = unit.weights.rows;
    thread.kernels.bands.clamp(sums, columns, op.output_bounds.low, op.output_bounds.high,
                               op.epilogue == Epilogue::none ? output : sums);
    if (op.epilogue == Epilogue::silu) thread.kernels.bands.gate(sums, sums, columns, output);
    if (op.epilogue == Epilogue::geglu)
      thread.kernels.geglu(output->lanes, sums->lanes, columns * band_rows);
    if (op.epilogue == Epilogue::add)
      thread.kernels.add(sums->lanes, 1, output->lanes, 1, columns * band_rows, output->lanes);
  }
}

}  // namespace

void run(EncoderThread& thread, const MatMul& op) {
  const int bands = thread.bands(op.input);
  const int panels = divide_up(op.matrix.rows, unit_weight_rows);
  const int groups = std::clamp(divide_up(units_a_thread * thread.pool.threads(), panels),
                                divide_up(bands, unit_bands), bands);
  thread.parallel_for(groups * panels, [&](int index) {
    const int row = index % panels * unit_weight_rows;
    const int group = index / panels;
    const int first_band = bands * group / groups;
    const MatMulUnit unit = {
        .weights = op.matrix.row_range(row, std::min(unit_weight_rows, op.matrix.rows - row)),
        .first_output = row,
        .first_band = first_band,
        .bands = bands * (group + 1) / groups - first_band};
    start_sums(thread, op, unit);
    add_matmuls(thread, op, unit);
    write_outputs(thread, op, unit);
  });
}

}  // namespace carat::kernels::encoder
