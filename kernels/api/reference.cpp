#include "kernels/api/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "kernels/api/arguments.h"

namespace carat::kernels::reference {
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

/// To the nearest number of the 16-bit format, ties to even. Does nothing for other roundings.
void round_to_16_bits(Table& table, Rounding rounding) {
  if (rounding != Rounding::bf16 && rounding != Rounding::f16) return;
  const int significant_bits = rounding == Rounding::bf16 ? 8 : 11;
  const int least_exponent = rounding == Rounding::bf16 ? -125 : -13;  // subnormals lie below
  for (double& value : table.values) {
    const double single = static_cast<float>(value);
    int exponent = 0;
    std::frexp(single, &exponent);
    const double step = std::ldexp(1.0, std::max(exponent, least_exponent) - significant_bits);
    value = std::rint(single / step) * step;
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

Table to_table(std::string_view name, std::span<const float> values, int width) {
  Table table(count_rows(name, values.size(), width), width);
  std::ranges::copy(values, table.values.begin());
  return table;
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
  round_to_16_bits(rounded, rounding);
  Table output(input.rows, matrix.rows);
  for (int column = 0; column < matrix.rows; ++column) {
    Table weights = dequantise(matrix.row_range(column, 1));
    round_to_16_bits(weights, rounding);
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

Table rotate(Table x, const Rope& rope, std::span<const int> positions) {
  const int half = static_cast<int>(rope.frequencies.size());
  for (int row = 0; row < x.rows; ++row) {
    for (int i = 0; i < half; ++i) {
      const double angle = static_cast<double>(rope.frequencies[i]) * positions[row];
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

Table gate(const Table& x, Table factors) {
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    const double value = x.values[i];
    const double inner =
        std::sqrt(2 / std::numbers::pi) * (value + 0.044715 * value * value * value);
    factors.values[i] *= 0.5 * value * (1 + std::tanh(inner));
  }
  return factors;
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

// The functions of carat/kernels.h check their arguments, and then call those above.

std::vector<double> product(const Weights& weights, std::span<const float> input,
                            Rounding rounding) {
  const Matrix matrix = checked_matrix(weights);
  return product(to_table("input", input, matrix.columns), matrix, rounding).values;
}

std::vector<double> experts(const ExpertWeights& weights, std::span<const float> input,
                            std::span<const float> scores) {
  const MoE op = checked_experts(weights);
  const int width = op.gate.first.columns;
  const Table normed =
      norm(to_table("input", input, width), std::vector<float>(width, 1), Program().epsilon);
  const Table all_scores = to_table("scores", scores, weights.count);
  check_range("rows of scores", all_scores.rows, normed.rows, normed.rows);

  Table output(normed.rows, width);
  std::vector<int> order(weights.count);
  for (int row = 0; row < normed.rows; ++row) {
    const auto score = [&](int expert) { return all_scores(row, expert); };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), score);
    const std::span<const int> chosen = std::span(order).first(op.used);
    const auto weight = [&](int expert) { return std::exp(score(expert) - score(chosen.front())); };
    double total = 0;
    for (const int expert : chosen) total += weight(expert);
    const Table x = normed.row_range(row, 1);
    for (const int expert : chosen) {
      const Table hidden = gate(product(x, op.gate[expert], Rounding::none),
                                product(x, op.up[expert], Rounding::none));
      const Table result = product(hidden, op.down[expert], Rounding::none);
      for (int i = 0; i < width; ++i) output(row, i) += weight(expert) / total * result(0, i);
    }
  }
  return output.values;
}

std::vector<double> lookup(const Weights& table, std::span<const std::int32_t> rows) {
  const Matrix matrix = checked_matrix(table);
  check_gather(matrix, rows);
  Table output(0, matrix.columns);
  for (const std::int32_t row : rows) output.append(dequantise(matrix.row_range(row, 1)));
  return output.values;
}

std::vector<double> attention(const Heads& heads, std::span<const float> queries,
                              std::span<const float> keys, std::span<const float> values) {
  check_heads(heads);
  const int width = heads.cached * heads.size;
  std::vector<int> positions(count_positions(heads, keys, values));
  std::iota(positions.begin(), positions.end(), 0);
  const int length = static_cast<int>(positions.size());
  const int rows = count_rows("queries", queries.size(), heads.queries * heads.size, length);

  const double epsilon = Program().epsilon;
  const Rope rope{heads.frequencies};
  const Table all_queries = rotate(
      norm(to_table("queries", queries, heads.queries * heads.size), heads.query_norm, epsilon),
      rope, std::span(positions).last(rows));
  const Table all_keys =
      rotate(norm(to_table("keys", keys, width), heads.key_norm, epsilon), rope, positions);
  const Table all_values =
      norm(to_table("values", values, width), std::vector<float>(heads.size, 1), epsilon);

  Table output(0, all_queries.columns);
  for (int row = 0; row < rows; ++row) {
    const int end = length - rows + row + 1;
    const int seen = heads.window > 0 ? std::min(end, heads.window) : end;
    output.append(attend(all_queries.row_range(row, 1), all_keys.row_range(end - seen, seen),
                         all_values.row_range(end - seen, seen), heads.size));
  }
  return output.values;
}

std::vector<std::int32_t> selection(int vocabulary, int count, std::span<const float> logits) {
  check_top_k(vocabulary, count);
  const int rows = count_rows("logits", logits.size(), vocabulary);
  std::vector<std::int32_t> best;
  std::vector<std::int32_t> tokens(vocabulary);
  for (int row = 0; row < rows; ++row) {
    const float* const logit = &logits[static_cast<std::size_t>(row) * vocabulary];
    std::iota(tokens.begin(), tokens.end(), 0);
    std::ranges::stable_sort(tokens, [&](int a, int b) {
      return logit[a] > logit[b] || (std::isnan(logit[a]) && !std::isnan(logit[b]));
    });
    best.insert(best.end(), tokens.begin(), tokens.begin() + count);
  }
  return best;
}

}  // namespace carat::kernels::reference
