#include "kernels/api/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "kernels/backend.h"

namespace carat::kernels {
namespace {

constexpr int max_width = 1 << 17;
constexpr int max_height = 1 << 24;

Format format_of(gguf::TensorType type) {
  const std::string_view name = gguf::type_info(type).name;
  std::vector<std::string_view> names;
  for (const FormatInfo& info : formats) {
    if (name == info.name) return info.format;
    names.emplace_back(info.name);
  }
  throw Error(fmt::format("weights: expected one of the types {}, found {}", fmt::join(names, ", "),
                          name.empty() ? "no type" : name));
}

void check_size(std::string_view name, std::size_t size, std::size_t expected) {
  if (size != expected) throw Error(fmt::format("{}: expected {}, found {}", name, expected, size));
}

}  // namespace

void check_range(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most,
                 int multiple) {
  if (value >= least && value <= most && value % multiple == 0) return;
  throw Error(fmt::format("{}: expected {} to {}{}, found {}", name, least, most,
                          multiple > 1 ? fmt::format(" in steps of {}", multiple) : "", value));
}

int count_rows(std::string_view name, std::size_t size, int width, int most) {
  const auto rows = static_cast<std::int64_t>(size / width);
  if (size % width == 0 && rows >= 1 && rows <= most) return static_cast<int>(rows);
  throw Error(fmt::format("{}: expected 1 to {} rows of {} values, found {} values", name, most,
                          width, size));
}

int count_positions(const Heads& heads, std::span<const float> keys,
                    std::span<const float> values) {
  check_size("values, one for each of the keys'", values.size(), keys.size());
  return count_rows("keys", keys.size(), heads.cached * heads.size);
}

Matrix checked_matrix(const Weights& weights, int stacked) {
  const Matrix matrix{format_of(weights.type), weights.rows, weights.columns, weights.data.data()};
  const int step = std::max(dimension_multiple, format_info(matrix.format).weights);
  check_range("rows of weights", matrix.rows, dimension_multiple,
              std::int64_t{max_height} * stacked, dimension_multiple);
  check_range("columns of weights", matrix.columns, step, max_width, step);
  check_size("bytes of weights", weights.data.size(), matrix.bytes());
  if (reinterpret_cast<std::uintptr_t>(matrix.data) % alignof(float) != 0)
    throw Error("weights: expected data that is aligned to 4 bytes");
  return matrix;
}

MoE checked_experts(const ExpertWeights& weights) {
  check_range("count of experts", weights.count, 1, max_experts);
  check_range("used experts", weights.used, 1, std::min(weights.count, max_used_experts));
  const Matrix gate_up = checked_matrix(weights.gate_up, weights.count);
  const Matrix down = checked_matrix(weights.down, weights.count);
  const int width = gate_up.columns;
  const int hidden = down.columns;
  check_size("rows of gate_up", gate_up.rows, std::size_t{2} * hidden * weights.count);
  check_size("rows of down", down.rows, std::size_t{1} * width * weights.count);
  MoE op;
  op.used = weights.used;
  op.gate = {gate_up.row_range(0, hidden), 2 * hidden};
  op.up = {gate_up.row_range(hidden, hidden), 2 * hidden};
  op.down = {down.row_range(0, width), width};
  return op;
}

void check_options(const Options& options, int widest_row) {
  // The backends count the floats of a buffer in an int.
  check_range("max_rows", options.max_rows, 1, std::min(1 << 14, (1 << 29) / widest_row));
  constexpr int max_copies = 4096;
  check_range("launches", options.copies.launches, 1, max_copies);
  check_range("copies in each launch", options.copies.in_each, 1,
              max_copies / options.copies.launches);
}

void check_heads(const Heads& heads) {
  constexpr int max_heads = 256;
  check_range("head size", heads.size, 256, 512, 256);
  check_range("cached heads", heads.cached, 1, max_heads);
  check_range("query heads", heads.queries, heads.cached, max_heads, heads.cached);
  const unsigned group = heads.queries / heads.cached;
  if (!std::has_single_bit(group) || group > 16)
    throw Error(
        fmt::format("query heads to a cached one: expected 1, 2, 4, 8 or 16, found {}", group));
  if (heads.cache_type != gguf::TensorType::f16 && heads.cache_type != gguf::TensorType::q8_0)
    throw Error(fmt::format("cache_type: expected F16 or Q8_0, found {}",
                            gguf::type_info(heads.cache_type).name));
  check_range("window", heads.window, 0, max_positions);
  check_size("weights of query_norm", heads.query_norm.size(), heads.size);
  check_size("weights of key_norm", heads.key_norm.size(), heads.size);
  check_size("frequencies", heads.frequencies.size(), heads.size / 2);
}

void check_gather(const Matrix& table, std::span<const std::int32_t> rows) {
  for (const std::int32_t row : rows) check_range("row of the table", row, 0, table.rows - 1);
}

void check_top_k(int vocabulary, int count) {
  check_range("vocabulary", vocabulary, dimension_multiple, max_height, dimension_multiple);
  check_range("count", count, 1, std::min(vocabulary, max_candidates));
}

}  // namespace carat::kernels
