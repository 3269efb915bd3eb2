// The two kernels that read a matrix: Product and Lookup.
#include <algorithm>

#include "kernels/api/arguments.h"
#include "kernels/api/gpu.h"
#include "kernels/api/runner.h"

namespace carat::kernels {
namespace {

class ProductRunner final : public OpRunner {
 public:
  ProductRunner(const Matrix& matrix, const Options& options)
      : OpRunner(options, std::max(matrix.rows, matrix.columns)),
        format_(matrix.format),
        input_(program_.add_buffer(matrix.columns)),
        output_(program_.add_buffer(matrix.rows)) {
    start([&](int copy) {
      return Op{MatMul{.input = {input_}, .matrices = {copy_of(matrix, copy)}, .output = output_}};
    });
  }

  std::vector<float> multiply(std::span<const float> input) {
    batch_rows_.resize(count_rows("input", input.size(), input_.width, options_.max_rows));
    backend_->write(input_, 0, input);
    return compute(output_);
  }

  Rounding rounding() const {
    expect_a_call();
    if (options_.gpu) return gpu_rounding(*backend_, options_.isa, format_, rows_);
    return format_info(format_).quantised() ? Rounding::int8_blocks : Rounding::none;
  }

 private:
  Format format_;
  Buffer input_;
  Buffer output_;
};

class LookupRunner final : public OpRunner {
 public:
  LookupRunner(const Matrix& table, const Options& options)
      : OpRunner(options, table.columns),
        table_(table),
        output_(program_.add_buffer(table.columns)) {
    start([&](int copy) { return Op{Gather{.table = copy_of(table, copy), .output = output_}}; });
  }

  std::vector<float> look_up(std::span<const std::int32_t> rows) {
    check_range("rows to look up", std::ssize(rows), 1, options_.max_rows);
    check_lookup(table_, rows);
    batch_rows_.clear();
    for (const std::int32_t row : rows) batch_rows_.push_back({.token = row});
    return compute(output_);
  }

 private:
  /// A prime stride reaches every row before any comes again, and is beyond the prefetchers.
  void prepare() override {
    constexpr int stride = 1009;
    for (Row& row : batch_rows_) row.token = (row.token + stride) % table_.rows;
    OpRunner::prepare();
  }

  Matrix table_;
  Buffer output_;
};

}  // namespace

Product::Product(const Weights& weights, const Options& options)
    : Kernel(std::make_unique<ProductRunner>(checked_matrix(weights), options)) {}

std::vector<float> Product::operator()(std::span<const float> input) {
  return static_cast<ProductRunner&>(*runner_).multiply(input);
}

Rounding Product::rounding() const { return static_cast<ProductRunner&>(*runner_).rounding(); }

Lookup::Lookup(const Weights& table, const Options& options)
    : Kernel(std::make_unique<LookupRunner>(checked_matrix(table), options)) {}

std::vector<float> Lookup::operator()(std::span<const std::int32_t> rows) {
  return static_cast<LookupRunner&>(*runner_).look_up(rows);
}

}  // namespace carat::kernels
