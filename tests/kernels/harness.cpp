#include "tests/kernels/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace carat::kernels::test {
namespace {

template <class T>
void put(std::byte* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

template <class Block>
void set_block_scale(std::byte* bytes, double size) {
  if constexpr (ScaledByExponent<Block>) {
    put(bytes, static_cast<std::uint8_t>(std::clamp(std::logb(size) + 126, 0.0, 254.0)));
  } else if constexpr (Quantised<Block>) {
    // Integers spread evenly over n values have an RMS of about n / 3.5.
    constexpr Coding coding = Block::coding;
    constexpr double levels = OnGrid<Block>     ? (coding.unit == 1 ? 28 : 100) * coding.unit
                              : coding.codebook ? 256
                                                : 1 << coding.bits;
    constexpr double factors = std::is_same_v<Block, BlockQ6_K> ? 74 : Grouped<Block> ? 20 : 1;
    const double scale = size * 3.5 / levels / factors;
    put(bytes + offsetof(Block, scale), to_f16(scale));
    if constexpr (Asymmetric<Block>)
      put(bytes + offsetof(Block, offset), to_f16(scale * levels * (Grouped<Block> ? 0.4 : -0.4)));
  } else if constexpr (std::is_same_v<Block, ElementF32>) {
    put(bytes, static_cast<float>(size));
  } else {
    put(bytes, std::is_same_v<Block, ElementF16> ? to_f16(size) : to_bf16(size));
  }
}

}  // namespace

void set_scale(Format format, std::byte* block, double size) {
  constexpr auto setters = format_table([]<class Block>() { return &set_block_scale<Block>; });
  setters[static_cast<std::size_t>(format)](block, size);
}

double Random::uniform(double low, double high) {
  return low + (high - low) * std::ldexp(static_cast<double>(engine_()), -32);
}

std::vector<std::byte>& Random::random_bytes(std::size_t count) {
  std::vector<std::byte>& bytes = matrices_.emplace_back(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(engine_());
  return bytes;
}

Table Random::table(int rows, int columns, double rms) {
  Table table(rows, columns);
  for (double& value : table.values) value = static_cast<float>(uniform(-1.73, 1.73) * rms);
  return table;
}

Table Random::exact_table(int rows, int columns) {
  Table table(rows, columns);
  for (std::size_t first = 0; first < table.values.size(); first += 32) {
    double* block = &table.values[first];
    const double step = std::ldexp(1, static_cast<int>(engine_() % 3) - 7);
    for (int i = 0; i < 32; ++i) block[i] = std::round(uniform(-127, 127)) * step;
    const double peak = engine_() % 2 == 0 ? 127 : -127;
    block[engine_() % 32] = peak * step;
  }
  return table;
}

Matrix Random::matrix(Format format, int rows, int columns, double gain) {
  Matrix matrix{format, rows, columns};
  std::vector<std::byte>& bytes = random_bytes(matrix.bytes());
  const double rms = gain / std::sqrt(columns);
  for (std::size_t block = 0; block < bytes.size(); block += format_info(format).block_bytes)
    set_scale(format, &bytes[block], uniform(-1.73, 1.73) * rms);
  matrix.data = bytes.data();
  return matrix;
}

Matrix Random::matrix(const Table& values) {
  const auto& floats = vectors_.emplace_back(values.values.begin(), values.values.end());
  return {Format::f32, values.rows, values.columns, std::as_bytes(std::span(floats)).data()};
}

Vector Random::norm(int count, double size) {
  std::vector<float>& weights = vectors_.emplace_back(count);
  for (float& weight : weights) weight = static_cast<float>(uniform(0.5, 1.5) * size);
  return weights;
}

Vector Random::block_norm(int count, double size) {
  norm(count, size);
  std::vector<float>& weights = vectors_.back();
  // Signs differ within a block, so that a weight applied to the wrong column shows.
  for (int i = 0; i < count; ++i)
    weights[i] = std::copysign(weights[i / 32 * 32], static_cast<float>(uniform(-1, 1)));
  return weights;
}

void Rig::write(Buffer buffer, const Table& values) {
  backend_->write(buffer, 0, std::vector<float>(values.values.begin(), values.values.end()));
}

Table Rig::read(Buffer buffer, int rows) {
  Table table(rows, buffer.width);
  std::vector<float> floats(table.values.size());
  backend_->read(buffer, 0, floats);
  table.values.assign(floats.begin(), floats.end());
  return table;
}

void Rig::run(int rows, int num_outputs, int candidates, std::span<const int> tokens) {
  std::vector<Row> batch(rows);
  for (int row = 0; row < rows; ++row) batch[row] = {tokens.empty() ? 0 : tokens[row], row, row, 0};
  const PageTables no_pages;
  backend_->run({batch, {&no_pages, 1}, num_outputs, candidates}, 0);
}

}  // namespace carat::kernels::test
