// What precedes the first layer: embedding rows, angles, and per-layer inputs.
#pragma once

#include "cuda/device/file_rows.cuh"

namespace carat::cuda {

/// A block for each row and 2,048 columns.
template <class Block>
__device__ void run(const GatherTask& task, Block& block) {
  const int parts = divide_up(task.width, 4 * block_threads);
  const int row = block.index / parts;
  const int column = (block.index % parts * block_threads + thread()) * 4;
  float4 values{};
  if (column < task.width) {
    with_format(task.format, [&](auto constant) {
      const auto from = file_row<decltype(constant)::value>(
          task.table_rows + static_cast<std::size_t>(row) * task.row_bytes);
      values = {from.weight(column), from.weight(column + 1), from.weight(column + 2),
                from.weight(column + 3)};
    });
  }
  block.wait();
  if (column < task.width) store4(at(task.output, row, column), values * task.scale);
}

/// A block for each row.
template <class Block>
__device__ void run(const TurnsTask& task, Block& block) {
  block.wait();
  for (int i = thread(); i < task.count; i += block_threads) {
    // Whole turns are removed in double precision: in f32, position 262,143 is off by a degree.
    constexpr double per_radian = 0.15915494309189535;
    const double turns = task.batch[block.index].position * (task.frequencies[i] * per_radian);
    float2 angle;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &angle.y, &angle.x);
    *reinterpret_cast<float2*>(at(task.output, block.index, 2 * i)) = angle;
  }
}

/// A warp for each row and run.
template <class Block>
__device__ void run(const BlendTask& task, Block& block) {
  const int runs = task.width / task.run;
  const int item = block.index * block_warps + warp();
  const int row = item / runs;
  const int first = item % runs * task.run;
  block.wait();
  if (row >= task.rows) return;

  const auto branch = [&](int i) { return load4(at(task.branch, row, first + i)) * task.branch_scale; };
  float squares = 0;
#pragma unroll 2
  for (int i = 4 * lane(); i < task.run; i += 128) {
    const float4 values = branch(i);
    squares = dot(values, values, squares);
  }
  const float inverse = inverse_rms(lane_sum(squares), task.run, task.epsilon);
#pragma unroll 2
  for (int i = 4 * lane(); i < task.run; i += 128) {
    const float4 sum = branch(i) * inverse * load4(task.norm + i) + load4(at(task.source, row, first + i));
    store4(at(task.output, row, first + i), sum * task.scale);
  }
}

}  // namespace carat::cuda
