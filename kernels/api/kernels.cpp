// The public kernels: matmul, MoE, row gather, attention and top-k.
#include <fmt/format.h>

#include <algorithm>

#include "kernels/api/arguments.h"
#include "kernels/api/runner.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/top_k.h"

namespace carat::kernels {
namespace {

class MatMulRunner final : public OpRunner, public Multiplier {
 public:
  MatMulRunner(const Matrix& matrix, const Options& options)
      : OpRunner(options, std::max(matrix.rows, matrix.columns)),
        shape_{matrix.format, matrix.rows, matrix.columns},
        input_(program_.add_buffer(matrix.columns)),
        output_(program_.add_buffer(matrix.rows)) {
    start([&](int copy) {
      return Op{MatMul{
          .input = {input_}, .matrices = {matrix_for_copy(matrix, copy)}, .output = output_}};
    });
  }

  std::vector<float> multiply(std::span<const float> input) override {
    batch_rows_.resize(count_rows("input", input.size(), input_.width, options_.max_rows));
    backend_->write(input_, 0, input);
    return compute(output_);
  }

  Rounding rounding() const override {
    require_previous_call();
    if (options_.gpu) return gpu_rounding(*backend_, options_.isa, shape_, rows_);
    return format_info(shape_.format).quantised() ? Rounding::int8_blocks : Rounding::none;
  }

 private:
  Matrix shape_;  ///< without its data
  Buffer input_;
  Buffer output_;
};

std::unique_ptr<Runner> make_matmul(const Matrix& matrix, const Options& options) {
  if (options.gpu && options.isa == "cublas") return make_cublas_matmul(matrix, options);
  return std::make_unique<MatMulRunner>(matrix, options);
}

class MoERunner final : public OpRunner {
 public:
  MoERunner(const ExpertWeights& weights, const MoE& op, const Options& options)
      : OpRunner(options, op.used * std::max(op.gate.first.columns, op.gate.stride)),
        op_(op),
        ones_(std::max(op.gate.first.columns, weights.count), 1) {
    const int width = op.gate.first.columns;
    op_.source = program_.add_buffer(width);
    op_.norm = Vector(ones_).first(width);
    op_.scores = program_.add_buffer(weights.count);
    op_.scales = Vector(ones_).first(weights.count);
    op_.output = program_.add_buffer(width);
    start([&](int copy) {
      const Matrix gate_up = matrix_for_copy(checked_matrix(weights.gate_up, weights.count), copy);
      MoE own = op_;
      own.gate.first.data = gate_up.data;
      own.up.first.data = gate_up.row(op_.gate.first.rows);
      own.down.first.data = matrix_for_copy(checked_matrix(weights.down, weights.count), copy).data;
      return Op{own};
    });
  }

  std::vector<float> mix(std::span<const float> input, std::span<const float> scores) {
    const int rows = count_rows("input", input.size(), op_.source.width, options_.max_rows);
    check_range("rows of scores", count_rows("scores", scores.size(), op_.count()), rows, rows);
    batch_rows_.resize(rows);
    scores_.assign(scores.begin(), scores.end());
    backend_->write(op_.source, 0, input);
    backend_->write(op_.scores, 0, scores);
    return compute(op_.output);
  }

 private:
  /// Moves every row on to other experts.
  void prepare() override {
    for (auto row = scores_.begin(); row != scores_.end(); row += op_.count())
      std::rotate(row, row + 1, row + op_.count());
    backend_->write(op_.scores, 0, scores_);
    OpRunner::prepare();
  }

  MoE op_;
  std::vector<float> ones_;
  std::vector<float> scores_;
};

class GatherRunner final : public OpRunner {
 public:
  GatherRunner(const Matrix& table, const Options& options)
      : OpRunner(options, table.columns),
        table_(table),
        output_(program_.add_buffer(table.columns)) {
    start([&](int copy) {
      return Op{Gather{.table = matrix_for_copy(table, copy), .output = output_}};
    });
  }

  std::vector<float> gather(std::span<const std::int32_t> rows) {
    check_range("rows to look up", std::ssize(rows), 1, options_.max_rows);
    check_gather(table_, rows);
    batch_rows_.clear();
    for (const std::int32_t row : rows) batch_rows_.push_back({.token = row});
    return compute(output_);
  }

 private:
  /// Moves on to other rows. A prime stride visits every row before it repeats one, and is too long
  /// for the hardware prefetchers.
  void prepare() override {
    constexpr int stride = 1009;
    for (Row& row : batch_rows_) row.token = (row.token + stride) % table_.rows;
    OpRunner::prepare();
  }

  Matrix table_;
  Buffer output_;
};

/// The op attends only for the rows whose output is wanted, so a batch with none just fills the KV
/// cache.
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
    const Format format = heads.cache_type == gguf::TensorType::f16 ? Format::f16 : Format::q8_0;
    program_.caches.assign(copy_count(), {0, heads.cached, heads.size, format});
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

  /// Reuses the pages that have left the sliding window.
  PageId next_page() const {
    const auto page = static_cast<PageId>(page_table_.size());
    if (heads_.window == 0) return page;
    return page % ((heads_.window + options_.max_rows) / program_.page_tokens + 2);
  }

  /// Stores the batch in the KV caches of the launches from `first_launch` on.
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

class CpuTopK final : public TopKRunner {
 public:
  CpuTopK(int vocabulary, int count, const Options& options)
      : TopKRunner(vocabulary, count, options),
        set_(cpu::choose_set({options.isa, options.threads})),
        threads_(cpu::choose_threads({options.isa, options.threads})),
        logits_(copy_count()),
        best_(options.max_rows * max_candidates) {}

  std::string description() const override {
    return fmt::format("CPU, {}, {} thread{}", set_.name, threads_, threads_ == 1 ? "" : "s");
  }

 private:
  void load(std::span<const float> logits) override {
    for (std::vector<float>& copy : logits_) copy.assign(logits.begin(), logits.end());
  }

  /// Each row goes to one thread, as in the LM head.
  void launch(int index) override {
    const int in_each = options_.copies.in_each;
#pragma omp parallel num_threads(threads_) if (rows_ > 1)
    for (const std::span<const float> logits :
         std::span(logits_).subspan(index * in_each, in_each)) {
#pragma omp for
      for (int row = 0; row < rows_; ++row) {
        cpu::select_candidates(*set_.kernels, logits.subspan(row * vocabulary_, vocabulary_), 0,
                               std::span(best_).subspan(row * max_candidates, count_));
      }
    }
  }

  const TokenLogit* candidates() const override { return best_.data(); }

  cpu::InstructionSet set_;
  int threads_;
  std::vector<std::vector<float>> logits_;
  std::vector<TokenLogit> best_;
};

std::unique_ptr<Runner> make_top_k(int vocabulary, int count, const Options& options) {
  check_top_k(vocabulary, count);
  if (options.gpu) return make_gpu_top_k(vocabulary, count, options);
  return std::make_unique<CpuTopK>(vocabulary, count, options);
}

}  // namespace

Product::Product(const Weights& weights, const Options& options)
    : Kernel(make_matmul(checked_matrix(weights), options)) {}

std::vector<float> Product::operator()(std::span<const float> input) {
  return dynamic_cast<Multiplier&>(*runner_).multiply(input);
}

Rounding Product::rounding() const { return dynamic_cast<Multiplier&>(*runner_).rounding(); }

Experts::Experts(const ExpertWeights& weights, const Options& options)
    : Kernel(std::make_unique<MoERunner>(weights, checked_experts(weights), options)) {}

std::vector<float> Experts::operator()(std::span<const float> input,
                                       std::span<const float> scores) {
  return static_cast<MoERunner&>(*runner_).mix(input, scores);
}

Lookup::Lookup(const Weights& table, const Options& options)
    : Kernel(std::make_unique<GatherRunner>(checked_matrix(table), options)) {}

std::vector<float> Lookup::operator()(std::span<const std::int32_t> rows) {
  return static_cast<GatherRunner&>(*runner_).gather(rows);
}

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

std::vector<std::int32_t> TopKRunner::select(std::span<const float> logits) {
  const int rows = count_rows("logits", logits.size(), vocabulary_, options_.max_rows);
  rows_ = 0;  // until the logits are in place
  load(logits);
  rows_ = rows;
  launch(0);
  std::vector<std::int32_t> tokens;
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < count_; ++i) tokens.push_back(candidates()[row * max_candidates + i].token);
  }
  return tokens;
}

Selection::Selection(int vocabulary, int count, const Options& options)
    : Kernel(make_top_k(vocabulary, count, options)) {}

std::vector<std::int32_t> Selection::operator()(std::span<const float> logits) {
  return static_cast<TopKRunner&>(*runner_).select(logits);
}

}  // namespace carat::kernels
