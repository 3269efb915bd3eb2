// The encoder's ops that take little of the time. A unit of each is a band of its output.
#include "kernels/cpu/encoder/encoder_thread.h"

namespace carat::kernels::encoder {

void run(EncoderThread& thread, const Patchify& op) {
  const Source& pixels = thread.source;
  const int side = op.output.side;
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    const std::uint8_t* corners[band_rows];
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto [x, y] = thread.patch(op.output, band, lane);
      corners[lane] = pixels.rgb + 3 * side * (y * pixels.width + x);
    }
    Line* const output = thread.band(op.output, band);
    for (int column = 0; column < op.output.width; ++column) {
      const int plane = column / (side * side);
      const int offset = 3 * (column / side % side * pixels.width + column % side) + plane;
      for (int lane = 0; lane < band_rows; ++lane)
        output[column].lanes[lane] = corners[lane][offset] * op.scale + op.shift;
    }
  });
}

void run(EncoderThread& thread, const Norm& op) {
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    Line* const output = thread.band(op.output, band);
    thread.kernels.bands.normalise({.input = thread.band(op.input, band),
                                    .columns = op.input.width,
                                    .centred = op.centred,
                                    .epsilon = op.epsilon,
                                    .scale = op.scale,
                                    .weights = op.weights.data(),
                                    .bias = op.bias.data(),
                                    .adds = op.adds,
                                    .output = output});
    if (op.silu) thread.kernels.bands.gate(output, output, op.output.width, output);
  });
}

void run(EncoderThread& thread, const AddPositions& op) {
  static_assert(sizeof(Scratch::panel) >= sizeof(float) * max_width);
  auto* const row = reinterpret_cast<float*>(thread.scratch.panel);
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    Line* const output = thread.band(op.output, band);
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto add = [&](const Matrix& table, int position) {
        thread.kernels.formats[static_cast<int>(table.format)].dequantise(table.row(position),
                                                                          table.columns, row);
        for (int column = 0; column < table.columns; ++column)
          output[column].lanes[lane] += row[column];
      };
      const auto [x, y] = thread.patch(op.output, band, lane);
      add(op.across, x);
      add(op.down, y);
    }
  });
}

void run(EncoderThread& thread, const Pool& op) {
  const int ratio = op.output.side / op.input.side;
  const int width = op.output.width;
  thread.parallel_for(thread.bands(op.output), [&](int band) {
    Line* const output = thread.band(op.output, band);
    std::fill_n(output, width, Line{});
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto [x, y] = thread.patch(op.output, band, lane);
      for (int i = 0; i < ratio * ratio; ++i) {
        const int row =
            (y * ratio + i / ratio) * thread.source.columns(op.input) + x * ratio + i % ratio;
        const Line* const input = thread.band(op.input, row / band_rows);
        for (int column = 0; column < width; ++column)
          output[column].lanes[lane] += input[column].lanes[row % band_rows];
      }
    }
    for (int column = 0; column < width; ++column) {
      const float centre = op.centre.empty() ? 0 : op.centre[column];
      const float weight = op.weights.empty() ? 1 : op.weights[column];
      for (float& value : output[column].lanes) value = (value * op.factor - centre) * weight;
    }
  });
}

}  // namespace carat::kernels::encoder
