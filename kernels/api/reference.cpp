#include "kernels/api/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace carat::kernels::reference::tables {
namespace {

double from_f16(Half bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size = fraction * 0x1p-24;
  if (exponent > 0) size = (1024 + fraction) * 0x1p-25 * (1U << exponent);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

template <class Block>
void read_row(const std::byte* bytes, std::span<double> weights) {
  constexpr Coding coding = Block::coding;
  for (int first = 0; first < std::ssize(weights); first += coding.weights) {
    Block block;
    std::memcpy(&block, bytes + sizeof block * (first / coding.weights), sizeof block);
    if constexpr (Quantised<Block>) {
      const double scale = block_scale(block, from_f16);
      for (int i = 0; i < coding.weights; ++i) {
        double& weight = weights[first + i];
        weight = scale * group_scale(block, i / coding.group) * level(block, i);
        if constexpr (Asymmetric<Block>)
          weight += from_f16(block.offset) * group_offset(block, i / coding.group);
      }
    } else if constexpr (std::is_same_v<Block, ElementF32>) {
      weights[first] = block.value;
    } else if constexpr (std::is_same_v<Block, ElementF16>) {
      weights[first] = from_f16(block.value);
    } else {
      weights[first] = std::bit_cast<float>(std::uint32_t{block.value} << 16);
    }
  }
}

void round_to_bf16(Table& table) {
  constexpr int significant_bits = 8;
  for (double& value : table.values) {
    int exponent = 0;
    const double fraction = std::frexp(static_cast<float>(value), &exponent);
    value = std::ldexp(std::rint(fraction * (1 << significant_bits)), exponent - significant_bits);
  }
}

void round_to_int8_blocks(Table& table) {
  for (std::size_t first = 0; first < table.values.size(); first += 32) {
    const std::span block(&table.values[first], 32);
    double step = 0;
    for (const double value : block) step = std::max(step, std::abs(value) / 127);
    if (step == 0) continue;
    for (double& value : block) value = std::rint(value / step) * step;
  }
}

double dot(const double* x, const double* y, int size) {
  double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(8)
  for (int i = 0; i < size; ++i) sum += x[i] * y[i];
  return sum;
}

}  // namespace

Table Table::row_range(int first, int count) const {
  Table part(count, columns);
  std::copy_n(values.begin() + std::ptrdiff_t{first} * columns, part.values.size(),
              part.values.begin());
  return part;
}

Table Table::column_range(int first, int count) const {
  Table part(rows, count);
  for (int row = 0; row < rows; ++row) std::copy_n(&(*this)(row, first), count, &part(row, 0));
  return part;
}

void Table::append(const Table& more) {
  values.insert(values.end(), more.values.begin(), more.values.end());
  rows += more.rows;
}

Table dequantise(const Matrix& matrix) {
  Table table(matrix.rows, matrix.columns);
  constexpr auto readers = format_table([]<class Block>() { return &read_row<Block>; });
  for (int row = 0; row < matrix.rows; ++row) {
    readers[static_cast<std::size_t>(matrix.format)](
        matrix.row(row), {&table(row, 0), static_cast<std::size_t>(matrix.columns)});
  }
  return table;
}

Table product(const Table& input, const Matrix& matrix, Rounding rounding) {
  Table rounded = input;
  if (rounding == Rounding::int8_blocks) round_to_int8_blocks(rounded);
  if (rounding == Rounding::bf16) round_to_bf16(rounded);
  Table output(input.rows, matrix.rows);
  for (int column = 0; column < matrix.rows; ++column) {
    Table weights = dequantise(matrix.row_range(column, 1));
    if (rounding == Rounding::bf16) round_to_bf16(weights);
    for (int row = 0; row < input.rows; ++row)
      output(row, column) = dot(&rounded(row, 0), &weights(0, 0), matrix.columns);
  }
  return output;
}

Table norm(Table x, Vector weights, double epsilon) {
  const int size = static_cast<int>(weights.size());
  for (std::size_t first = 0; first < x.values.size(); first += size) {
    double* const run = &x.values[first];
    const double rms = std::sqrt(dot(run, run, size) / size + epsilon);
    for (int i = 0; i < size; ++i) run[i] *= weights[i] / rms;
  }
  return x;
}

Table rotate(Table x, const Rope& rotation, std::span<const int> positions) {
  const int half = static_cast<int>(rotation.frequencies.size());
  for (int row = 0; row < x.rows; ++row) {
    for (int i = 0; i < half; ++i) {
      const double angle = static_cast<double>(rotation.frequencies[i]) * positions[row];
      const double cosine = std::cos(angle);
      const double sine = std::sin(angle);
      for (int column = i; column < x.columns; column += 2 * half) {
        const double low = x(row, column);
        const double high = x(row, column + half);
        x(row, column) = low * cosine - high * sine;
        x(row, column + half) = high * cosine + low * sine;
      }
    }
  }
  return x;
}

Table attend(const Table& queries, const Table& keys, const Table& values, int head_size) {
  const int group = queries.columns / keys.columns;
  Table output(1, queries.columns);
  std::vector<double> scores(keys.rows);
  for (int head = 0; head < queries.columns / head_size; ++head) {
    const int own = head * head_size;
    const int cached = head / group * head_size;
    for (int key = 0; key < keys.rows; ++key)
      scores[key] = dot(&queries(0, own), &keys(key, cached), head_size);
    const double best = std::ranges::max(scores);
    double total = 0;
    for (const double score : scores) total += std::exp(score - best);
    for (int key = 0; key < keys.rows; ++key) {
      const double weight = std::exp(scores[key] - best) / total;
      for (int i = 0; i < head_size; ++i) output(0, own + i) += weight * values(key, cached + i);
    }
  }
  return output;
}

}  // namespace carat::kernels::reference::tables
