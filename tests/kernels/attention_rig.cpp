#include "tests/kernels/attention_rig.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace carat::kernels::test {
namespace {

/// The layers use the second pool, and a cache that is not the first in its page.
constexpr int pool = 1;
constexpr int cache = 2;

/// Six significant bits and a position of eighteen make an angle that is exact even in f32.
float short_frequency(double frequency) {
  const int exponent = std::ilogb(frequency) - 5;
  return static_cast<float>(std::ldexp(std::round(std::ldexp(frequency, -exponent)), exponent));
}

Rope make_rope(int head_size) {
  // As in Gemma 4, only a quarter of a large head gets RoPE.
  Rope rope{std::vector<float>(head_size / 2)};
  for (int i = 0; i < (head_size == 512 ? 64 : 128); ++i)
    rope.frequencies[i] = short_frequency(std::pow(1e4, -2.0 * i / head_size));
  return rope;
}

}  // namespace

double AttentionShape::tolerance() const {
  if (format == Format::q8_0)
    return 2 * (3.0 / 127 / std::sqrt(12)) * std::sqrt(score_spread * score_spread + 1);
  return 2 * 0x1p-11 / std::sqrt(3) * std::sqrt(2 * score_spread * score_spread + 2);
}

std::vector<Row> rows_from(int sequence, int first, int count) {
  std::vector<Row> rows(count);
  for (int i = 0; i < count; ++i) rows[i] = {0, first + i, first + i, sequence};
  return rows;
}

AttentionRig::AttentionRig(const Target& target, const AttentionShape& shape) : shape_(shape) {
  build_program();
  rig_.emplace(target, program_);
}

void AttentionRig::build_program() {
  const int size = shape_.head_size;
  const int cached = shape_.cache_heads * size;
  const int queries = shape_.group * cached;
  program_.page_tokens = shape_.page_tokens;
  program_.pools = {{0}, {.window = shape_.window, .device_pages = shape_.device_pages}};
  program_.caches = {{0, 1, 256}, {pool, 1, 512}, {pool, shape_.cache_heads, size, shape_.format}};
  program_.ropes = {make_rope(768 - size), make_rope(size)};
  input_ = program_.add_buffer(queries + 2 * cached);
  output_ = program_.add_buffer(2 * queries);

  const Buffer keys = input_.columns(queries, cached);
  const Buffer values = shape_.keys_are_values ? keys : input_.columns(queries + cached, cached);
  constexpr double key_size = 0.25;
  const Store store{keys, values, random_.norm(size, key_size)};
  for (int layer = 0; layer < 2; ++layer) {
    layers_.push_back(
        {.queries = input_.columns(0, queries),
         .query_norm = random_.norm(size, shape_.score_spread / key_size / std::sqrt(size)),
         .store = layer == 0 ? std::optional(store) : std::nullopt,
         .rope = 1,
         .cache = cache,
         .output = output_.columns(layer * queries, queries)});
    program_.ops.push_back({layers_.back(), shape_.rows});
  }
}

void AttentionRig::poison(int pages) {
  const std::vector<Row> rows = rows_from(0, 0, shape_.page_tokens);
  rig_->write(input_, Table(shape_.page_tokens, input_.width, not_a_number));
  for (PageId page = 0; page < pages; ++page) {
    const PageTables tables = {std::span(&page, 1), std::span(&page, 1)};
    rig_->backend().run({rows, {&tables, 1}, 1}, 0);
    rig_->backend().run({std::span(rows).last(max_exact_rows), {&tables, 1}, max_exact_rows}, 0);
  }
}

Table AttentionRig::inputs(const Row& row) const {
  Random random;
  random.engine().seed(row.position * 64 + row.sequence);
  return random.table(1, input_.width, 5);
}

void AttentionRig::record(const Row& row, const Table& input) {
  const Store& store = *layers_[0].store;
  const Table keys = reference::norm(input.column_range(store.keys.offset, store.keys.width),
                                     store.key_norm, program_.epsilon);
  const Table values = reference::norm(input.column_range(store.values.offset, store.values.width),
                                       std::vector<float>(shape_.head_size, 1), program_.epsilon);
  History& history = sequences_[row.sequence];
  history.keys.insert_or_assign(row.position,
                                reference::rotate(keys, program_.ropes[1], {&row.position, 1}));
  history.values.insert_or_assign(row.position, values);

  const std::size_t index = row.position / shape_.page_tokens;
  if (history.pages.size() <= index) history.pages.resize(index + 1, no_page);
  if (history.pages[index] != no_page) return;
  // Multiplying by 5 permutes each run of eight pages.
  const int page = pages_used_++;
  history.pages[index] = shape_.shuffled_pages ? page / 8 * 8 + (page * 5 + 3) % 8 : page;
}

int AttentionRig::first_visible(const Row& row) const {
  return shape_.window > 0 ? std::max(0, row.position - shape_.window + 1) : 0;
}

/// A sequence's table, without the pages that have left the window of all these rows.
std::vector<PageId> AttentionRig::visible_pages(int sequence, const std::vector<Row>& rows) {
  std::vector<PageId> pages = sequences_[sequence].pages;
  int first = static_cast<int>(pages.size());
  for (const Row& row : rows) {
    if (row.sequence == sequence) first = std::min(first, first_visible(row) / shape_.page_tokens);
  }
  std::fill_n(pages.begin(), first, no_page);
  return pages;
}

Table AttentionRig::run(const std::vector<Row>& rows, int num_outputs) {
  Table input(0, input_.width);
  for (const Row& row : rows) {
    const Table values = inputs(row);
    record(row, values);
    input.append(values);
  }
  std::vector<std::vector<PageId>> pages(sequences_.rbegin()->first + 1);
  std::vector<PageTables> tables;
  for (int sequence = 0; sequence < std::ssize(pages); ++sequence) {
    pages[sequence] = visible_pages(sequence, rows);
    tables.push_back({std::span<const PageId>(), pages[sequence]});
  }
  const Batch batch{rows, tables, num_outputs};
  rig_->write(input_, input);
  rig_->backend().run(batch, 0);
  const int count = batch.count(shape_.rows);
  return count > 0 ? rig_->read(output_, count) : Table(0, output_.width);
}

Table AttentionRig::expected(const Row& row) const {
  const History& history = sequences_.at(row.sequence);
  Table keys(0, shape_.cache_heads * shape_.head_size);
  Table values = keys;
  for (int position = first_visible(row); position <= row.last_visible; ++position) {
    keys.append(history.keys.at(position));
    values.append(history.values.at(position));
  }
  Table output(0, output_.width / 2);
  for (const PagedAttention& layer : layers_) {
    const Table normalised = reference::norm(inputs(row).column_range(0, layer.queries.width),
                                             layer.query_norm, program_.epsilon);
    const Table queries = reference::rotate(normalised, program_.ropes[1], {&row.position, 1});
    output.append(reference::attend(queries, keys, values, shape_.head_size));
  }
  Table side_by_side(1, output_.width);
  side_by_side.values = output.values;
  return side_by_side;
}

double AttentionRig::error(const std::vector<Row>& rows, int num_outputs) {
  const Table found = run(rows, num_outputs);
  if (worst_row_error(found, found) != 0) return std::numeric_limits<double>::infinity();
  const int samples = std::min(found.rows, 12);
  double worst = 0;
  for (int sample = 0; sample < samples; ++sample) {
    const int row = sample * (found.rows - 1) / std::max(1, samples - 1);
    worst = std::max(worst, worst_row_error(found.row_range(row, 1), expected(rows[row])));
  }
  return worst;
}

double AttentionRig::move_cache(int sequence) {
  History& history = sequences_.at(sequence);
  const int size = shape_.head_size;
  const int tokens = static_cast<int>(history.keys.size());
  const int first_new_page = (pages_used_ + 7) / 8 * 8;
  double worst = 0;
  for (int first = 0; first < tokens; first += slice_alignment) {
    Table expected(0, size);
    for (int position = first; position < std::min(first + slice_alignment, tokens); ++position) {
      for (int head = 0; head < shape_.cache_heads; ++head) {
        expected.append(history.keys.at(position).column_range(head * size, size));
        expected.append(history.values.at(position).column_range(head * size, size));
      }
    }
    std::vector<std::byte> rows(Matrix{shape_.format, expected.rows, size}.bytes());
    const int index = first / shape_.page_tokens;
    const int within = first % shape_.page_tokens;
    rig_->backend().read_cache({cache, history.pages[index], within}, rows);
    rig_->backend().write_cache({cache, first_new_page + index, within}, rows);
    const Table found = reference::dequantise({shape_.format, expected.rows, size, rows.data()});
    worst = std::max(worst, worst_row_error(found, expected));
  }
  std::iota(history.pages.begin(), history.pages.end(), first_new_page);
  pages_used_ = (history.pages.back() + 8) / 8 * 8;
  return worst;
}

}  // namespace carat::kernels::test
