#include "cuda/encoder/memory.h"

#include "cuda/geometry.h"

namespace carat::cuda::encoder {

Memory::Memory(const kernels::encoder::Program& program, std::byte* base) : program_(program) {
  Arena arena(base);
  program.for_each_weight([&](const auto& weights) { place(weights, arena); });
  footprint_.weights = arena.used();
  place_scratch(arena);
  footprint_.scratch = arena.used() - footprint_.weights;
}

void Memory::place(const kernels::Matrix& matrix, Arena& arena) {
  const int stride = round_up(matrix.columns, matmul_depth);
  matrices_[matrix.data] = {arena.take<Half>(static_cast<std::size_t>(matrix.rows) * stride),
                            arena.take<float>(matrix.rows), matrix.rows, stride};
}

void Memory::place(kernels::Vector vector, Arena& arena) {
  vectors_[vector.data()] = arena.take<float>(vector.size());
}

void Memory::place_scratch(Arena& arena) {
  rgb_ =
      arena.take<std::uint8_t>(std::size_t{3} * program_.largest.width * program_.largest.height);
  for (const std::size_t floats : program_.slot_floats(1))
    slots_.push_back(arena.take<float>(floats));

  std::size_t most_halves = 0;
  std::size_t most_rows = 0;
  for (const kernels::encoder::Op& op : program_.ops) {
    const std::size_t rows =
        round_up(program_.max_rows(kernels::encoder::output_of(op)), block_queries);
    int columns = 0;
    if (const auto* product = std::get_if<kernels::encoder::MatMul>(&op))
      columns = round_up(product->input.width, matmul_depth);
    if (const auto* attend = std::get_if<kernels::encoder::Attention>(&op))
      columns = 3 * attend->keys.width / attend->head_size * head_stride(attend->head_size);
    most_halves = std::max(most_halves, rows * columns);
    most_rows = std::max(most_rows, rows);
  }
  halves_ = arena.take<Half>(most_halves);
  scales_ = arena.take<float>(most_rows);
}

void Memory::upload(cudaStream_t stream) const {
  program_.for_each_weight([&](const auto& weights) { upload(weights, stream); });
  synchronise(stream);
}

void Memory::upload(const kernels::Matrix& matrix, cudaStream_t stream) const {
  const HalfRows& to = (*this)[matrix];
  const int piece = static_cast<int>(footprint_.scratch / matrix.row_bytes());
  for (int row = 0; row < matrix.rows; row += piece) {
    const int rows = std::min(piece, matrix.rows - row);
    const kernels::Matrix copy = {matrix.format, rows, matrix.columns,
                                  reinterpret_cast<const std::byte*>(rgb_)};
    copy_to_device(rgb_, matrix.row(row), copy.bytes(), stream);
    launch(RoundWeightsTask{copy, {to.halves + row * to.stride, to.scales + row, rows, to.stride}},
           stream);
  }
}

void Memory::upload(kernels::Vector vector, cudaStream_t stream) const {
  if (vector.empty()) return;
  copy_to_device(vectors_.at(vector.data()), vector.data(), vector.size_bytes(), stream);
}

PatchRows Memory::patch_rows(kernels::encoder::Buffer buffer,
                             const kernels::encoder::Source& source) const {
  return {slots_[buffer.slot], buffer.width, buffer.side, source.columns(buffer),
          source.rows(buffer)};
}

HalfRows Memory::rounded(const PatchRows& input) const {
  return {halves_, scales_, input.rows, round_up(input.width, matmul_depth)};
}

}  // namespace carat::cuda::encoder
