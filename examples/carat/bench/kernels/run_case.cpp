// Runs one case: makes seeded operands, checks the result against the reference, and times it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "examples/carat/bench/kernels/results.h"
#include "examples/carat/cli/median.h"
#include "examples/carat/synth/noise.h"

namespace carat::cli::kernel_bench {
namespace {

namespace reference = kernels::reference;
using kernels::Rounding;

/// For results that differ from the reference only by f32 arithmetic.
constexpr double f32_tolerance = 1e-4;
/// Twice the RMS error that f16 queries, keys, scores and values can cause, with heads_of's scores.
constexpr double f16_tolerance = 1.8e-3;
/// The same for keys and values in Q8_0, whose largest in a block is about three times their RMS.
constexpr double q8_cache_tolerance = 3e-2;
/// The most that rounding the experts' hidden values to 8 bits can cause: sqrt(32 / 12) / 127.
constexpr double expert_tolerance = 1.3e-2;

/// The reference is slow, so only this many rows, and this many outputs of a matmul, are checked.
constexpr int checked_rows = 8;
constexpr int checked_outputs = 2048;

constexpr int table_rows = 8192;
constexpr double max_baseline_bytes = 1 << 30;

/// A random matrix whose rows have a norm of about 1.
class RandomWeights {
 public:
  RandomWeights(gguf::TensorType type, int rows, int columns)
      : type_(type), rows_(rows), columns_(columns) {
    const gguf::TensorTypeInfo info = gguf::type_info(type);
    bytes_.resize(std::size_t{1} * rows * (columns / info.block_weights) * info.block_bytes);
    synthetic::MatrixNoise(type, 1 / std::sqrt(static_cast<float>(columns)), 1).fill(bytes_);
  }

  kernels::Weights all() const { return row_range(0, rows_); }

  kernels::Weights row_range(int first, int count) const {
    const std::size_t row_bytes = bytes_.size() / rows_;
    return {type_, count, columns_,
            std::span(bytes_).subspan(first * row_bytes, count * row_bytes)};
  }

  std::vector<float> dequantised() const {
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

 private:
  gguf::TensorType type_;
  int rows_;
  int columns_;
  std::vector<std::byte> bytes_;
};

/// Roughly normal values with an RMS of 1.
std::vector<float> random_floats(std::size_t count, int seed) {
  synthetic::Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    for (int i = 0; i < 3; ++i) value += random.between(-1, 1);
  }
  return values;
}

/// Multiples of 1/64, with 127/64 in each block of 32. No kernel's rounding changes them, so a
/// check cannot fail over a tie.
std::vector<float> exact_floats(std::size_t count) {
  synthetic::Random random(2);
  std::vector<float> values(count);
  for (float& value : values) value = std::round(random.between(-127, 127)) / 64;
  for (std::size_t block = 0; block < count; block += 32)
    values[block + random.bits() % 32] = 127.0F / 64;
  return values;
}

/// The norm weights give scores a standard deviation of 2: some keys dominate, but all count.
kernels::Heads heads_of(const Case& c) {
  const int size = c.head_size;
  kernels::Heads heads{c.outputs / size, c.inputs / size, size, c.window, {}, {}, {}, c.type};
  synthetic::Random random(3);
  for (int i = 0; i < size; ++i) {
    heads.query_norm.push_back(random.between(4, 12) / std::sqrt(static_cast<float>(size)));
    heads.key_norm.push_back(random.between(0.125F, 0.375F));
  }
  for (int i = 0; i < size / 2; ++i) heads.frequencies.push_back(std::pow(1e4, -2.0 * i / size));
  return heads;
}

/// Up to `most` evenly spaced indices below `count`, including the first and the last.
std::vector<int> spaced_indices(int count, int most) {
  std::vector<int> numbers(std::min(count, most));
  const int gaps = static_cast<int>(numbers.size()) - 1;
  for (int i = 1; i <= gaps; ++i) numbers[i] = i * (count - 1) / gaps;
  return numbers;
}

template <class T>
std::span<const T> row_of(const std::vector<T>& values, std::size_t row, std::size_t width) {
  return std::span(values).subspan(row * width, width);
}

/// The RMS error relative to the RMS of `expected`; infinite if a value is not finite.
double relative_error(std::span<const float> found, std::span<const double> expected) {
  double errors = 0;
  double sizes = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += (found[i] - expected[i]) * (found[i] - expected[i]);
    sizes += expected[i] * expected[i];
  }
  return std::isfinite(errors) ? std::sqrt(errors / sizes) : INFINITY;
}

class CaseRunner {
 public:
  CaseRunner(const Case& c, const Processor& processor, const KernelSettings& settings)
      : case_(c), processor_(processor), settings_(settings), result_{c} {}

  CaseResult run() && {
    switch (case_.kind) {
      case KernelKind::matmul:
        matmul();
        break;
      case KernelKind::attention:
        attention();
        break;
      case KernelKind::gather:
        gather();
        break;
      case KernelKind::top_k:
        top_k();
        break;
      case KernelKind::experts:
        experts();
        break;
    }
    return result_;
  }

 private:
  void matmul() {
    const RandomWeights weights(case_.type, case_.outputs, case_.inputs);
    const std::vector<float> input = exact_floats(std::size_t{1} * case_.rows * case_.inputs);
    {
      kernels::Product product(weights.all(), options(case_.bytes()));
      const std::vector<float> output = product(input);
      const Rounding rounding = product.rounding();
      result_.error = matmul_error(weights, input, output, rounding);
      finish_case(product, f32_tolerance,
                  rounding == Rounding::none   ? "f32"
                  : rounding == Rounding::bf16 ? "f16"
                                               : "int8");
    }
    const double baseline_bytes =
        1.0 * processor_.baseline_weight_bytes * case_.outputs * case_.inputs;
    if (!processor_.make_baseline || !result_.passed() || baseline_bytes > max_baseline_bytes)
      return;

    const std::vector<float> dense = weights.dequantised();
    const std::unique_ptr<Baseline> baseline =
        processor_.make_baseline({dense, input, case_.outputs, case_.inputs, case_.rows},
                                 copies(baseline_bytes, baseline_bytes));
    if (matmul_error(weights, input, baseline->multiply(), Rounding::none) > f16_tolerance)
      throw Error(fmt::format("{} is wrong on {}", processor_.baseline_name, case_.label()));
    result_.baseline_seconds = median_seconds(*baseline);
  }

  double matmul_error(const RandomWeights& weights, const std::vector<float>& input,
                      const std::vector<float>& output, Rounding rounding) const {
    if (!std::ranges::all_of(output, [](float x) { return std::isfinite(x); })) return INFINITY;
    const std::vector<int> rows = spaced_indices(case_.rows, checked_rows);
    std::vector<float> chosen;
    for (const int row : rows)
      std::ranges::copy(row_of(input, row, case_.inputs), std::back_inserter(chosen));

    constexpr int run = 32;
    double worst = 0;
    for (const int index : spaced_indices(case_.outputs / run, checked_outputs / run)) {
      const auto expected =
          reference::product(weights.row_range(index * run, run), chosen, rounding);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const auto found = row_of(output, rows[i], case_.outputs).subspan(index * run, run);
        worst = std::max(worst, relative_error(found, row_of(expected, i, run)));
      }
    }
    return worst;
  }

  void attention() {
    const kernels::Heads heads = heads_of(case_);
    const std::size_t width = case_.inputs;
    const std::size_t cached = width * case_.depth;
    const std::vector<float> queries =
        random_floats(std::size_t{1} * case_.rows * case_.outputs, 4);
    const std::vector<float> key_values = random_floats(2 * (cached + width * case_.rows), 5);
    const std::span keys = std::span(key_values).first(key_values.size() / 2);
    const std::span values = std::span(key_values).last(keys.size());

    kernels::Options wide = options(case_.bytes());
    wide.max_rows = std::max(case_.rows, 256);  // fills the cache sooner
    kernels::Attention attention(heads, wide);
    if (cached > 0) attention.append(keys.first(cached), values.first(cached));
    const std::vector<float> output =
        attention(queries, keys.subspan(cached), values.subspan(cached));
    for (const int row : spaced_indices(case_.rows, 3)) {
      const std::size_t seen = cached + width * (row + 1);
      compare(row_of(output, row, case_.outputs),
              reference::attention(heads, row_of(queries, row, case_.outputs), keys.first(seen),
                                   values.first(seen)));
    }
    finish_case(attention, case_.type == gguf::TensorType::f16 ? f16_tolerance : q8_cache_tolerance,
                processor_.ceilings.f16 > 0 ? "f16" : "f32");
  }

  void experts() {
    const RandomWeights gate_up(case_.type, case_.experts * 2 * case_.outputs, case_.inputs);
    const RandomWeights down(case_.type, case_.experts * case_.inputs, case_.outputs);
    const kernels::ExpertWeights weights = {gate_up.all(), down.all(), case_.experts,
                                            case_.used_experts};
    const std::vector<float> input = exact_floats(std::size_t{1} * case_.rows * case_.inputs);
    const std::vector<float> scores = random_floats(std::size_t{1} * case_.rows * case_.experts, 7);
    kernels::Experts experts(weights,
                             options(weights.gate_up.data.size() + weights.down.data.size()));
    const std::vector<float> output = experts(input, scores);
    for (const int row : spaced_indices(case_.rows, 2)) {
      compare(row_of(output, row, case_.inputs),
              reference::experts(weights, row_of(input, row, case_.inputs),
                                 row_of(scores, row, case_.experts)));
    }
    const bool is_quantised = gguf::type_info(case_.type).block_weights > 1;
    finish_case(experts, is_quantised ? expert_tolerance : f32_tolerance,
                is_quantised ? "int8" : "f32");
  }

  void gather() {
    const RandomWeights table(case_.type, table_rows, case_.outputs);
    std::vector<std::int32_t> rows(case_.rows);
    for (int i = 0; i < case_.rows; ++i) rows[i] = (i + 1) * 2731 % table_rows;
    // A GPU receives only the gathered rows, so a copy there is far smaller than the table.
    kernels::Lookup lookup(
        table.all(), options(processor_.options.gpu ? case_.bytes() : table.all().data.size()));
    const std::vector<float> output = lookup(rows);
    for (int i = 0; i < case_.rows; ++i)
      compare(row_of(output, i, case_.outputs), reference::lookup(table.all(), {&rows[i], 1}));
    finish_case(lookup, 1e-6, "f32");
  }

  void top_k() {
    const std::vector<float> logits = random_floats(std::size_t{1} * case_.rows * case_.inputs, 6);
    kernels::Selection selection(case_.inputs, case_.outputs, options(case_.bytes()));
    const std::vector<std::int32_t> tokens = selection(logits);
    const auto expected = reference::selection(case_.inputs, case_.outputs, logits);
    for (std::size_t i = 0; i < tokens.size(); ++i)
      result_.error += tokens[i] != expected[i] ? 1.0 / static_cast<double>(tokens.size()) : 0;
    finish_case(selection, 0, "f32");
  }

  void compare(std::span<const float> found, const std::vector<double>& expected) {
    result_.error = std::max(result_.error, relative_error(found, expected));
  }

  /// Enough copies to fill the rotation, with about 2 ms of work at the ceilings in each launch.
  kernels::Copies copies(double bytes_each, double bytes_read) const {
    const Ceilings& best = processor_.ceilings;
    const double least = std::max(bytes_read / best.read, case_.flops() / best.int8);
    const double all =
        std::min(std::ceil(static_cast<double>(processor_.rotation) / bytes_each), 512.0);
    const double launches = std::ceil(all / std::clamp(std::floor(2e-3 / least), 1.0, all));
    return {static_cast<int>(launches), static_cast<int>(std::ceil(all / launches))};
  }

  kernels::Options options(double bytes_each) const {
    kernels::Options options = processor_.options;
    options.max_rows = case_.rows;
    options.copies = copies(bytes_each, case_.bytes());
    return options;
  }

  template <class Timed>
  double median_seconds(Timed& timed) const {
    return median(sorted_samples(settings_.seconds, [&] { return timed.time(); }));
  }

  /// Records which ceiling bounds the case and, if the check passed, times the kernel.
  void finish_case(kernels::Kernel& kernel, double tolerance, std::string_view arithmetic) {
    const Ceilings& best = processor_.ceilings;
    const double peak = arithmetic == "int8"  ? best.int8
                        : arithmetic == "f16" ? best.f16
                                              : best.f32;
    const double reading = case_.bytes() / best.read;
    result_.least_seconds = std::max(reading, case_.flops() / peak);
    result_.bound = result_.least_seconds > reading ? arithmetic : "read";
    result_.tolerance = settings_.tolerance < 0 ? tolerance : settings_.tolerance;
    if (result_.passed()) result_.seconds = median_seconds(kernel);
  }

  const Case& case_;
  const Processor& processor_;
  const KernelSettings& settings_;
  CaseResult result_;
};

}  // namespace

CaseResult run_case(const Case& c, const Processor& processor, const KernelSettings& settings) {
  return CaseRunner(c, processor, settings).run();
}

}  // namespace carat::cli::kernel_bench
