#include "tests/kernels/reference.h"

#include <Eigen/Core>

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <stdexcept>

namespace carat::kernels::test {
namespace {

using Dense = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::Map<const Dense> view(const Table& table) {
  return {table.values.data(), table.rows, table.columns};
}

Table to_table(const Dense& dense) {
  Table table(static_cast<int>(dense.rows()), static_cast<int>(dense.cols()));
  table.values.assign(dense.data(), dense.data() + dense.size());
  return table;
}

template <class T>
T element(const std::byte* bytes, int index) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes + sizeof(T) * index, sizeof(T));
  return value;
}

double from_f16(Half bits) {
  return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits));
}

template <class Block>
void read_row(const std::byte* bytes, std::span<double> weights) {
  constexpr Coding coding = Block::coding;
  for (int first = 0; first < std::ssize(weights); first += coding.weights) {
    const auto block = element<Block>(bytes, first / coding.weights);
    if constexpr (Quantised<Block>) {
      for (int i = 0; i < coding.weights; ++i) {
        double& weight = weights[first + i];
        weight = from_f16(block.scale) * group_scale(block, i / coding.group) * level(block, i);
        if constexpr (Asymmetric<Block>)
          weight += from_f16(block.offset) * group_offset(block, i / coding.group);
      }
    } else if constexpr (std::is_same_v<Block, ElementF32>) {
      weights[first] = block.value;
    } else if constexpr (std::is_same_v<Block, ElementF16>) {
      weights[first] = from_f16(block.value);
    } else {
      weights[first] = static_cast<float>(Eigen::numext::bit_cast<Eigen::bfloat16>(block.value));
    }
  }
}

void round_to_bf16(Table& table) {
  for (double& value : table.values)
    value = static_cast<float>(Eigen::bfloat16(static_cast<float>(value)));
}

void round_to_int8_blocks(Table& table) {
  for (std::size_t first = 0; first < table.values.size(); first += 32) {
    Eigen::Map<Eigen::ArrayXd> block(&table.values[first], 32);
    const double step = block.abs().maxCoeff() / 127;
    if (step > 0) block = (block / step).rint() * step;
  }
}

}  // namespace

Table Table::row_range(int first, int count) const {
  return to_table(view(*this).middleRows(first, count));
}

Table Table::column_range(int first, int count) const {
  return to_table(view(*this).middleCols(first, count));
}

void Table::append(const Table& more) {
  values.insert(values.end(), more.values.begin(), more.values.end());
  rows += more.rows;
}

double worst_row_error(const Table& found, const Table& expected) {
  if (found.rows != expected.rows || found.columns != expected.columns)
    throw std::logic_error("tables of different shapes");
  if (!view(found).allFinite() || !view(expected).allFinite())
    return std::numeric_limits<double>::infinity();
  const Eigen::ArrayXd errors = (view(found) - view(expected)).rowwise().norm();
  const Eigen::ArrayXd sizes = view(expected).rowwise().norm();
  return (errors / sizes.max(std::numeric_limits<double>::min())).maxCoeff();
}

Half to_f16(double value) {
  return Eigen::numext::bit_cast<Half>(Eigen::half(static_cast<float>(value)));
}

Half to_bf16(double value) {
  return Eigen::numext::bit_cast<Half>(Eigen::bfloat16(static_cast<float>(value)));
}

namespace reference {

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
  Table weights = dequantise(matrix);
  if (rounding == Rounding::int8_blocks) round_to_int8_blocks(rounded);
  if (rounding == Rounding::bf16) {
    round_to_bf16(rounded);
    round_to_bf16(weights);
  }
  return to_table(view(rounded) * view(weights).transpose());
}

Table norm(const Table& x, Vector weights, double epsilon) {
  const auto size = std::ssize(weights);
  const Eigen::ArrayXd factors =
      Eigen::Map<const Eigen::ArrayXf>(weights.data(), size).cast<double>();
  Table result = x;
  for (std::size_t first = 0; first < x.values.size(); first += size) {
    Eigen::Map<Eigen::ArrayXd> run(&result.values[first], size);
    run *= factors / std::sqrt(run.square().mean() + epsilon);
  }
  return result;
}

Table combine(const Table& x, double x_factor, const Table& y, double y_factor) {
  return to_table(view(x) * x_factor + view(y) * y_factor);
}

Table gate(const Table& x, const Table& factors) {
  const auto value = view(x).array();
  const auto turn = (std::sqrt(2 / std::numbers::pi) * (value + 0.044715 * value.cube())).tanh();
  return to_table(0.5 * value * (1 + turn) * view(factors).array());
}

Table soft_cap(const Table& x, double cap) {
  return cap == 0 ? x : to_table(cap * (view(x).array() / cap).tanh());
}

Table rotate(const Table& x, const Rotation& rotation, std::span<const int> positions) {
  const int half = static_cast<int>(rotation.frequencies.size());
  Table result = x;
  for (int row = 0; row < x.rows; ++row) {
    for (int i = 0; i < half; ++i) {
      const double angle = static_cast<double>(rotation.frequencies[i]) * positions[row];
      const double cosine = std::cos(angle);
      const double sine = std::sin(angle);
      for (int low = i; low < x.columns; low += 2 * half) {
        result(row, low) = x(row, low) * cosine - x(row, low + half) * sine;
        result(row, low + half) = x(row, low + half) * cosine + x(row, low) * sine;
      }
    }
  }
  return result;
}

Table attend(const Table& queries, const Table& keys, const Table& values, int head_size) {
  const int group = queries.columns / keys.columns;
  Dense output(1, queries.columns);
  for (int head = 0; head < queries.columns / head_size; ++head) {
    const int cached = head / group * head_size;
    const Eigen::VectorXd query =
        view(queries).block(0, head * head_size, 1, head_size).transpose();
    const Eigen::VectorXd scores = view(keys).middleCols(cached, head_size) * query;
    const Eigen::VectorXd weights = (scores.array() - scores.maxCoeff()).exp();
    output.middleCols(head * head_size, head_size) =
        weights.transpose() * view(values).middleCols(cached, head_size) / weights.sum();
  }
  return to_table(output);
}

}  // namespace reference
}  // namespace carat::kernels::test
