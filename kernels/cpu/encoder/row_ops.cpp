// The steps that take little of the time. A unit of each is a band of its output.
#include "kernels/cpu/encoder/worker.h"

namespace carat::kernels::encoder {

void run(Worker& worker, const Patchify& step) {
  const Pixels& pixels = worker.pixels;
  const int side = step.output.side;
  worker.share(worker.bands(step.output), [&](int band) {
    const std::uint8_t* corners[band_rows];
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto [x, y] = worker.square(step.output, band, lane);
      corners[lane] = pixels.rgb + 3 * side * (y * pixels.width + x);
    }
    Line* const output = worker.band(step.output, band);
    for (int column = 0; column < step.output.width; ++column) {
      const int plane = column / (side * side);
      const int offset = 3 * (column / side % side * pixels.width + column % side) + plane;
      for (int lane = 0; lane < band_rows; ++lane)
        output[column].lanes[lane] = corners[lane][offset] * step.scale + step.shift;
    }
  });
}

void run(Worker& worker, const RmsNorm& step) {
  worker.share(worker.bands(step.output), [&](int band) {
    worker.kernels.bands.normalise({.input = worker.band(step.input, band),
                                    .columns = step.input.width,
                                    .centred = step.centred,
                                    .epsilon = step.epsilon,
                                    .weights = step.weights.data(),
                                    .bias = step.bias.data(),
                                    .adds = step.adds,
                                    .output = worker.band(step.output, band)});
  });
}

void run(Worker& worker, const AddPositions& step) {
  static_assert(sizeof(Scratch::panel) >= sizeof(float) * max_width);
  auto* const row = reinterpret_cast<float*>(worker.scratch.panel);
  worker.share(worker.bands(step.output), [&](int band) {
    Line* const output = worker.band(step.output, band);
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto add = [&](const Matrix& table, int position) {
        worker.kernels.formats[static_cast<int>(table.format)].dequantise(table.row(position),
                                                                          table.columns, row);
        for (int column = 0; column < table.columns; ++column)
          output[column].lanes[lane] += row[column];
      };
      const auto [x, y] = worker.square(step.output, band, lane);
      add(step.across, x);
      add(step.down, y);
    }
  });
}

void run(Worker& worker, const Pool& step) {
  const int ratio = step.output.side / step.input.side;
  const int width = step.output.width;
  worker.share(worker.bands(step.output), [&](int band) {
    Line* const output = worker.band(step.output, band);
    std::fill_n(output, width, Line{});
    for (int lane = 0; lane < band_rows; ++lane) {
      const auto [x, y] = worker.square(step.output, band, lane);
      for (int i = 0; i < ratio * ratio; ++i) {
        const int row =
            (y * ratio + i / ratio) * worker.pixels.columns(step.input) + x * ratio + i % ratio;
        const Line* const input = worker.band(step.input, row / band_rows);
        for (int column = 0; column < width; ++column)
          output[column].lanes[lane] += input[column].lanes[row % band_rows];
      }
    }
    for (int column = 0; column < width; ++column) {
      const float centre = step.centre.empty() ? 0 : step.centre[column];
      const float weight = step.weights.empty() ? 1 : step.weights[column];
      for (float& value : output[column].lanes) value = (value * step.factor - centre) * weight;
    }
  });
}

}  // namespace carat::kernels::encoder
