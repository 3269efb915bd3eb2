// The reference in the terms of carat/kernels.h.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/api/arguments.h"
#include "kernels/api/reference.h"

namespace carat::kernels::reference {
namespace {

Table to_table(std::string_view name, std::span<const float> values, int width) {
  Table table(count_rows(name, values.size(), width), width);
  std::ranges::copy(values, table.values.begin());
  return table;
}

}  // namespace

std::vector<double> product(const Weights& weights, std::span<const float> input,
                            Rounding rounding) {
  const Matrix matrix = checked_matrix(weights);
  return product(to_table("input", input, matrix.columns), matrix, rounding).values;
}

std::vector<double> lookup(const Weights& table, std::span<const std::int32_t> rows) {
  const Matrix matrix = checked_matrix(table);
  check_lookup(matrix, rows);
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
  const Rope rotation{heads.frequencies};
  const Table all_queries = rotate(
      norm(to_table("queries", queries, heads.queries * heads.size), heads.query_norm, epsilon),
      rotation, std::span(positions).last(rows));
  const Table all_keys =
      rotate(norm(to_table("keys", keys, width), heads.key_norm, epsilon), rotation, positions);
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
  check_selection(vocabulary, count);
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
