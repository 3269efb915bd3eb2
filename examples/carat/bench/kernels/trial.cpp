#include "examples/carat/bench/kernels/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "examples/carat/bench/kernels/operands.h"

namespace carat::cli::trials {
namespace {

namespace reference = kernels::reference;
using kernels::Rounding;

/// For results that differ from the reference only by f32 arithmetic.
constexpr double f32_tolerance = 1e-4;
/// Twice the RMS error that f16 queries, keys, scores and values can cause, with heads_of's scores.
constexpr double f16_tolerance = 1.8e-3;

/// The reference is slow, so it computes this many rows, and of a product this many outputs.
constexpr int checked_rows = 8;
constexpr int checked_outputs = 2048;

constexpr int table_rows = 8192;
constexpr double max_peer_bytes = 1 << 30;

class Trial {
 public:
  Trial(const Case& c, const Machine& machine, const Settings& settings)
      : case_(c), machine_(machine), settings_(settings), result_{c} {}

  Result run() && {
    switch (case_.kind) {
      case Kind::product:
        product();
        break;
      case Kind::attention:
        attention();
        break;
      case Kind::gather:
        gather();
        break;
      case Kind::sampling:
        sampling();
        break;
    }
    return result_;
  }

 private:
  void product() {
    const RandomWeights weights(case_.type, case_.outputs, case_.inputs);
    const std::vector<float> input = exact_floats(std::size_t{1} * case_.rows * case_.inputs);
    {
      kernels::Product product(weights.all(), options(case_.bytes()));
      const std::vector<float> output = product(input);
      const Rounding rounding = product.rounding();
      result_.error = product_error(weights, input, output, rounding);
      conclude(product, f32_tolerance,
               rounding == Rounding::none   ? "f32"
               : rounding == Rounding::bf16 ? "f16"
                                            : "int8");
    }
    const double peer_bytes = 1.0 * machine_.peer_weight_bytes * case_.outputs * case_.inputs;
    if (!machine_.make_peer || !result_.passed() || peer_bytes > max_peer_bytes) return;

    const std::vector<float> dense = weights.dequantised();
    const std::unique_ptr<Peer> peer = machine_.make_peer(
        {dense, input, case_.outputs, case_.inputs, case_.rows}, copies(peer_bytes, peer_bytes));
    if (product_error(weights, input, peer->multiply(), Rounding::none) > f16_tolerance)
      throw Error(fmt::format("{} is wrong on {}", machine_.peer_name, case_.label()));
    result_.peer_seconds = median_seconds(*peer);
  }

  double product_error(const RandomWeights& weights, const std::vector<float>& input,
                       const std::vector<float>& output, Rounding rounding) const {
    if (!std::ranges::all_of(output, [](float x) { return std::isfinite(x); })) return INFINITY;
    const std::vector<int> rows = spread(case_.rows, checked_rows);
    std::vector<float> chosen;
    for (const int row : rows)
      std::ranges::copy(row_of(input, row, case_.inputs), std::back_inserter(chosen));

    constexpr int run = 32;
    double worst = 0;
    for (const int index : spread(case_.outputs / run, checked_outputs / run)) {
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
    for (const int row : spread(case_.rows, 3)) {
      const std::size_t seen = cached + width * (row + 1);
      compare(row_of(output, row, case_.outputs),
              reference::attention(heads, row_of(queries, row, case_.outputs), keys.first(seen),
                                   values.first(seen)));
    }
    conclude(attention, f16_tolerance, machine_.ceilings.f16 > 0 ? "f16" : "f32");
  }

  void gather() {
    const RandomWeights table(case_.type, table_rows, case_.outputs);
    std::vector<std::int32_t> rows(case_.rows);
    for (int i = 0; i < case_.rows; ++i) rows[i] = (i + 1) * 2731 % table_rows;
    // Only the rows themselves reach a GPU.
    kernels::Lookup lookup(table.all(),
                           options(machine_.options.gpu ? case_.bytes() : table.all().data.size()));
    const std::vector<float> output = lookup(rows);
    for (int i = 0; i < case_.rows; ++i)
      compare(row_of(output, i, case_.outputs), reference::lookup(table.all(), {&rows[i], 1}));
    conclude(lookup, 1e-6, "f32");
  }

  void sampling() {
    const std::vector<float> logits = random_floats(std::size_t{1} * case_.rows * case_.inputs, 6);
    kernels::Selection selection(case_.inputs, case_.outputs, options(case_.bytes()));
    const std::vector<std::int32_t> tokens = selection(logits);
    const auto expected = reference::selection(case_.inputs, case_.outputs, logits);
    for (std::size_t i = 0; i < tokens.size(); ++i)
      result_.error += tokens[i] != expected[i] ? 1.0 / static_cast<double>(tokens.size()) : 0;
    conclude(selection, 0, "f32");
  }

  void compare(std::span<const float> found, const std::vector<double>& expected) {
    result_.error = std::max(result_.error, relative_error(found, expected));
  }

  /// Enough to fill the rotation, and in each launch about 2 ms of work at the machine's best.
  kernels::Copies copies(double bytes_each, double bytes_read) const {
    const Ceilings& best = machine_.ceilings;
    const double least = std::max(bytes_read / best.read, case_.flops() / best.int8);
    const double all =
        std::min(std::ceil(static_cast<double>(machine_.rotation) / bytes_each), 512.0);
    const double launches = std::ceil(all / std::clamp(std::floor(2e-3 / least), 1.0, all));
    return {static_cast<int>(launches), static_cast<int>(std::ceil(all / launches))};
  }

  kernels::Options options(double bytes_each) const {
    kernels::Options options = machine_.options;
    options.max_rows = case_.rows;
    options.copies = copies(bytes_each, case_.bytes());
    return options;
  }

  template <class Timed>
  double median_seconds(Timed& timed) const {
    const std::vector<double> samples =
        sorted_samples(settings_.seconds, [&] { return timed.time(); });
    return samples[samples.size() / 2];
  }

  void conclude(kernels::Kernel& kernel, double tolerance, std::string_view arithmetic) {
    const Ceilings& best = machine_.ceilings;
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
  const Machine& machine_;
  const Settings& settings_;
  Result result_;
};

}  // namespace

Result run_trial(const Case& c, const Machine& machine, const Settings& settings) {
  return Trial(c, machine, settings).run();
}

}  // namespace carat::cli::trials
