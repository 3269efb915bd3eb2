#include "examples/carat/bench/report.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "examples/carat/bench/provenance.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

constexpr std::string_view row_layout = "| {:<10} | {:<{}} | {:>5} | {:>28} | {:>21} |\n";

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double sample_deviation(std::span<const double> values) {
  if (values.size() < 2) return 0;
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<double>(values.size() - 1));
}

}  // namespace

std::string markdown_head(const Measurement& first) {
  const std::size_t width = first.engine.at("backend").get<std::string>().size();
  return fmt::format(row_layout, "model", "backend", width, "batch", "test", "t/s") +
         fmt::format("| {0:-<10} | {0:-<{1}} | {0:-<4}: | {0:-<27}: | {0:-<20}: |\n", "", width);
}

std::string markdown_row(const Measurement& measurement) {
  const std::string backend = measurement.engine.at("backend");
  const int batch = measurement.load.batch;
  const std::string rate =
      fmt::format("{:.2f} ± {:.2f}", mean(measurement.rates), sample_deviation(measurement.rates));
  return fmt::format(
      row_layout, printable_line(measurement.model), backend, backend.size(),
      batch > 0 ? std::to_string(batch) : "auto",
      test_name(measurement.workload) + (measurement.load.all_layers ? ", all layers" : ""), rate);
}

std::string json_report(std::span<const Measurement> measurements) {
  const Report program = attest_program();
  Report report = Report::array();
  for (const Measurement& measurement : measurements) {
    const Workload& workload = measurement.workload;
    const bool is_simulated = workload.acceptance && workload.draft != 0;
    report.push_back({
        {"model_filename", measurement.file.string()},
        {"model_type", measurement.model},
        {"device", measurement.engine.at("device")},
        {"backend", measurement.engine.at("backend")},
        {"n_threads", measurement.load.threads},
        {"n_batch", measurement.load.batch},
        {"all_layers", measurement.load.all_layers},
        {"n_prompt", workload.prompt},
        {"n_gen", workload.generated},
        {"n_depth", workload.depth},
        {"n_streams", workload.streams},
        {"n_step", workload.step},
        {"top", workload.logits == Logits::top},
        {"simulated_acceptance", is_simulated ? or_null(workload.acceptance) : Report()},
        {"avg_ts", mean(measurement.rates)},
        {"stddev_ts", sample_deviation(measurement.rates)},
        {"samples_ts", measurement.rates},
        {"program", program},
        {"engine", measurement.engine},
    });
    report.back().update(measurement.comparison);
  }
  return json_text(report);
}

}  // namespace carat::cli
