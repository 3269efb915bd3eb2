// What precedes the first layer: the embedding gather, RoPE's angles, and the per-layer inputs.
#pragma once

#include "cuda/kernels/file_rows.cuh"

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
      const FileRow<decltype(constant)::value> from{task.table_rows +
                                                    static_cast<std::size_t>(row) * task.row_bytes};
      values = {from.weight(column), from.weight(column + 1), from.weight(column + 2),
                from.weight(column + 3)};
    });
  }
  const bool writes = column < task.width && (task.batch == nullptr || task.batch[row].has_token);
  block.wait();
  if (writes) store4(at(task.output, row, column), values * task.scale);
}

/// A block for each row.
template <class Block>
__device__ void run(const CosSinTask& task, Block& block) {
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

/// A warp for each row and run, or a whole block if the run is long.
template <class Block>
__device__ void run(const NormAddTask& task, Block& block) {
  const bool whole = task.run > longest_warp_run;
  const int runs = task.width / task.run;
  const int item = whole ? block.index : block.index * block_warps + warp();
  const int row = item / runs;
  const int first = item % runs * task.run;
  const int own = 4 * (whole ? thread() : lane());
  const int stride = 4 * (whole ? block_threads : 32);
  if (block.index == 0 && warp() == 0) {
    prefetch_by_warp(task.norm, 4 * task.run);
    if (task.source_norm != nullptr) prefetch_by_warp(task.source_norm, 4 * task.run);
  }
  block.wait();
  if (row >= task.rows) return;

  const auto source = [&](int i) { return load4(at(task.source, row, first + i)); };
  const auto branch = [&](int i) {
    return load4(at(task.branch, row, first + i)) * task.branch_scale;
  };
  float2 squares{};
#pragma unroll 2
  for (int i = own; i < task.run; i += stride) {
    const float4 a = source(i);
    const float4 b = branch(i);
    squares = {dot(a, a, squares.x), dot(b, b, squares.y)};
  }
  squares = {lane_sum(squares.x), lane_sum(squares.y)};
  if (whole) {
    auto* const of_warps = reinterpret_cast<float2*>(block.shared);
    if (lane() == 0) of_warps[warp()] = squares;
    __syncthreads();
    squares = of_warps[lane() % block_warps];
    squares = {lane_sum<block_warps>(squares.x), lane_sum<block_warps>(squares.y)};
  }
  const float source_inverse = inverse_rms(squares.x, task.run, task.epsilon);
  const float branch_inverse = inverse_rms(squares.y, task.run, task.epsilon);
#pragma unroll 2
  for (int i = own; i < task.run; i += stride) {
    float4 sum = source(i);
    if (task.source_norm != nullptr) sum = sum * source_inverse * load4(task.source_norm + i);
    sum = sum + branch(i) * branch_inverse * load4(task.norm + i);
    store4(at(task.output, row, first + i), sum * task.scale);
  }
}

}  // namespace carat::cuda
