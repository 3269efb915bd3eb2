#include "examples/carat/bench/kernels/operands.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "examples/carat/synth/noise.h"

namespace carat::cli::trials {

RandomWeights::RandomWeights(gguf::TensorType type, int rows, int columns)
    : type_(type), rows_(rows), columns_(columns) {
  const gguf::TensorTypeInfo info = gguf::type_info(type);
  bytes_.resize(std::size_t{1} * rows * (columns / info.block_weights) * info.block_bytes);
  synthetic::MatrixNoise(type, 1 / std::sqrt(static_cast<float>(columns)), 1).fill(bytes_);
}

kernels::Weights RandomWeights::row_range(int first, int count) const {
  const std::size_t row_bytes = bytes_.size() / rows_;
  return {type_, count, columns_, std::span(bytes_).subspan(first * row_bytes, count * row_bytes)};
}

std::vector<float> RandomWeights::dequantised() const {
  std::vector<std::int32_t> rows(32);
  kernels::Lookup lookup(all(), {.threads = 1, .max_rows = 32});
  std::vector<float> values;
  values.reserve(std::size_t{1} * rows_ * columns_);
  for (int first = 0; first < rows_; first += 32) {
    std::iota(rows.begin(), rows.end(), first);
    const std::vector<float> part = lookup(rows);
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

std::vector<float> random_floats(std::size_t count, int seed) {
  synthetic::Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    for (int i = 0; i < 3; ++i) value += random.between(-1, 1);
  }
  return values;
}

std::vector<float> exact_floats(std::size_t count) {
  synthetic::Random random(2);
  std::vector<float> values(count);
  for (float& value : values) value = std::round(random.between(-127, 127)) / 64;
  for (std::size_t block = 0; block < count; block += 32)
    values[block + random.bits() % 32] = 127.0F / 64;
  return values;
}

kernels::Heads heads_of(const Case& c) {
  const int size = c.head_size;
  kernels::Heads heads{c.outputs / size, c.inputs / size, size, c.window, {}, {}, {}};
  synthetic::Random random(3);
  for (int i = 0; i < size; ++i) {
    heads.query_norm.push_back(random.between(4, 12) / std::sqrt(static_cast<float>(size)));
    heads.key_norm.push_back(random.between(0.125F, 0.375F));
  }
  for (int i = 0; i < size / 2; ++i) heads.frequencies.push_back(std::pow(1e4, -2.0 * i / size));
  return heads;
}

std::vector<int> spread(int count, int most) {
  std::vector<int> numbers(std::min(count, most));
  const int gaps = static_cast<int>(numbers.size()) - 1;
  for (int i = 1; i <= gaps; ++i) numbers[i] = i * (count - 1) / gaps;
  return numbers;
}

double relative_error(std::span<const float> found, std::span<const double> expected) {
  double errors = 0;
  double sizes = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += (found[i] - expected[i]) * (found[i] - expected[i]);
    sizes += expected[i] * expected[i];
  }
  return std::isfinite(errors) ? std::sqrt(errors / sizes) : INFINITY;
}

}  // namespace carat::cli::trials
