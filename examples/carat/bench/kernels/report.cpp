#include <fmt/format.h>

#include "examples/carat/bench/kernels/results.h"
#include "examples/carat/bench/table.h"

namespace carat::cli::kernel_bench {
namespace {

constexpr std::string_view line_layout =
    "| {:<9} | {:<27} | {:<6} | {:>4} | {:>7} | {:>9} | {:>7} | {:>8} | {:>12} |";

/// Formats a number with at least three significant digits and no exponent.
std::string figure(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

Report json_of(const CaseResult& result) {
  const Case& c = result.what;
  Report entry = {{"kernel", c.kernel()},
                  {"shape", c.label()},
                  {"type", gguf::type_info(c.type).name},
                  {"outputs", c.outputs},
                  {"inputs", c.inputs},
                  {"rows", c.rows},
                  {"depth", c.depth},
                  {"bytes", c.bytes()},
                  {"flops", c.flops()},
                  {"error", result.error},
                  {"tolerance", result.tolerance},
                  {"passed", result.passed()}};
  if (!result.passed()) return entry;
  entry["seconds"] = result.seconds;
  entry["gb_per_s"] = c.bytes() / result.seconds / 1e9;
  entry["gflop_per_s"] = c.flops() / result.seconds / 1e9;
  entry["bound"] = result.bound;
  entry["share"] = result.least_seconds / result.seconds;
  if (result.baseline_seconds) entry["peer_seconds"] = *result.baseline_seconds;
  return entry;
}

}  // namespace

std::vector<std::pair<std::string_view, double>> arithmetic_ceilings(const Processor& processor) {
  const Ceilings& ceilings = processor.ceilings;
  std::vector<std::pair<std::string_view, double>> named = {
      {"f32", ceilings.f32}, {"f16", ceilings.f16}, {"int8", ceilings.int8}};
  std::erase_if(named, [](const auto& ceiling) { return ceiling.second == 0; });
  return named;
}

std::string markdown_head(const Processor& processor) {
  std::string text = fmt::format("{}. Ceilings: read {} GB/s", processor.description,
                                 figure(processor.ceilings.read / 1e9));
  for (const auto& [name, peak] : arithmetic_ceilings(processor))
    text += fmt::format(", {} {} GFLOP/s", name, figure(peak / 1e9));
  const bool has_baseline = !processor.baseline_name.empty();
  text += "\n\n" + fmt::format(line_layout, "kernel", "shape", "type", "rows", "error", "µs",
                               "GB/s", "GFLOP/s", "of ceiling");
  if (has_baseline) text += fmt::format(" {:>9} | speed-up |", processor.baseline_name + " µs");
  text += fmt::format(
      "\n|{0:-<11}|{0:-<29}|{0:-<8}|{0:-<5}:|{0:-<8}:|{0:-<10}:|{0:-<8}:|{0:-<9}:|{0:-<13}:|", "");
  if (has_baseline) text += fmt::format("{0:-<10}:|{0:-<9}:|", "");
  return text + "\n";
}

std::string markdown_row(const Processor& processor, const CaseResult& result) {
  const Case& c = result.what;
  const auto rate = [&](double amount) {
    return result.passed() ? figure(amount / result.seconds / 1e9) : "";
  };
  const std::string share =
      fmt::format("{:.0f}% {:<4}", 100 * result.least_seconds / result.seconds, result.bound);
  const std::string text =
      fmt::format(line_layout, c.kernel(), c.label(), gguf::type_info(c.type).name, c.rows,
                  fmt::format("{:.1e}", result.error),
                  result.passed() ? figure(result.seconds * 1e6) : "FAILED", rate(c.bytes()),
                  rate(c.flops()), result.passed() ? share : "");
  if (processor.baseline_name.empty()) return text + "\n";
  const std::optional<double>& baseline = result.baseline_seconds;
  return text + fmt::format(" {:>9} | {:>8} |\n", baseline ? figure(*baseline * 1e6) : "",
                            baseline ? figure(*baseline / result.seconds) : "");
}

std::string json_report(std::span<const IsaResults> all_results) {
  Report report = Report::array();
  for (const auto& [processor, results] : all_results) {
    Report entry = {
        {"backend", processor.description},     {"device", processor.options.gpu ? "cuda" : "cpu"},
        {"isa", processor.options.isa},         {"threads", processor.options.threads},
        {"rotation_bytes", processor.rotation}, {"read_gb_per_s", processor.ceilings.read / 1e9}};
    for (const auto& [name, peak] : arithmetic_ceilings(processor))
      entry[fmt::format("{}_gflop_per_s", name)] = peak / 1e9;
    if (!processor.baseline_name.empty()) entry["peer"] = processor.baseline_name;
    for (const CaseResult& result : results) entry["cases"].push_back(json_of(result));
    report.push_back(entry);
  }
  return json_text(report);
}

}  // namespace carat::cli::kernel_bench
