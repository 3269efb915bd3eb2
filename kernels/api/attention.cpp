#include <algorithm>

#include "kernels/api/arguments.h"
#include "kernels/api/runner.h"

namespace carat::kernels {
namespace {

/// The steps attend for wanted rows only, so a batch without any just stores.
class AttentionRunner final : public OpRunner {
 public:
  AttentionRunner(const Heads& heads, const Options& options)
      : OpRunner(options, heads.queries * heads.size),
        heads_(heads),
        queries_(program_.add_buffer(heads.queries * heads.size)),
        keys_(program_.add_buffer(heads.cached * heads.size)),
        values_(program_.add_buffer(keys_.width)),
        output_(program_.add_buffer(queries_.width)) {
    program_.ropes = {{heads.frequencies}};
    program_.pools = {{heads.window}};
    program_.caches.assign(copy_count(), {0, heads.cached, heads.size});
    start([&](int copy) {
      return Op{PagedAttention{.queries = queries_,
                               .query_norm = heads_.query_norm,
                               .store = Store{keys_, values_, heads_.key_norm},
                               .cache = copy,
                               .output = output_},
                Rows::outputs};
    });
  }

  void append(std::span<const float> keys, std::span<const float> values) {
    check_range("positions", length_ + count_positions(heads_, keys, values), 1, max_positions);
    const std::size_t most = static_cast<std::size_t>(options_.max_rows) * keys_.width;
    for (std::size_t first = 0; first < keys.size(); first += most) {
      const std::size_t size = std::min(most, keys.size() - first);
      extend(keys.subspan(first, size), values.subspan(first, size));
      store_from(0);
    }
  }

  std::vector<float> attend(std::span<const float> queries, std::span<const float> keys,
                            std::span<const float> values) {
    const int rows = count_rows("queries", queries.size(), queries_.width, options_.max_rows);
    check_range("rows of keys", count_positions(heads_, keys, values), rows, rows);
    check_range("positions", length_ + rows, 1, max_positions);
    extend(keys, values);
    store_from(1);
    backend_->write(queries_, 0, queries);
    return compute(output_);
  }

 private:
  /// Makes a batch of the next positions.
  void extend(std::span<const float> keys, std::span<const float> values) {
    batch_rows_.resize(keys.size() / keys_.width);
    for (Row& row : batch_rows_) {
      row.position = row.last_visible = length_++;
      if (row.position % program_.page_tokens == 0) page_table_.push_back(next_page());
    }
    pages_[0] = page_table_;
    backend_->write(keys_, 0, keys);
    backend_->write(values_, 0, values);
  }

  /// Pages that have left the window are used again.
  PageId next_page() const {
    const auto page = static_cast<PageId>(page_table_.size());
    if (heads_.window == 0) return page;
    return page % ((heads_.window + options_.max_rows) / program_.page_tokens + 2);
  }

  void store_from(int first_launch) {
    rows_ = 0;
    if (first_launch < options_.copies.launches) prepare();
    for (int index = first_launch; index < options_.copies.launches; ++index) launch(index);
  }

  Heads heads_;
  Buffer queries_;
  Buffer keys_;
  Buffer values_;
  Buffer output_;
  std::vector<PageId> page_table_;
  int length_ = 0;
};

std::unique_ptr<Runner> make_attention(const Heads& heads, const Options& options) {
  check_heads(heads);
  return std::make_unique<AttentionRunner>(heads, options);
}

}  // namespace

Attention::Attention(const Heads& heads, const Options& options)
    : Kernel(make_attention(heads, options)) {}

void Attention::append(std::span<const float> keys, std::span<const float> values) {
  static_cast<AttentionRunner&>(*runner_).append(keys, values);
}

std::vector<float> Attention::operator()(std::span<const float> queries,
                                         std::span<const float> keys,
                                         std::span<const float> values) {
  return static_cast<AttentionRunner&>(*runner_).attend(queries, keys, values);
}

}  // namespace carat::kernels
