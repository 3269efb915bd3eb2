#include "examples/carat/bench/kernels/report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace carat::cli::trials {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view line_layout =
    "| {:<9} | {:<27} | {:<6} | {:>4} | {:>7} | {:>9} | {:>7} | {:>8} | {:>12} |";

/// Three significant digits or more, and no exponent.
std::string figure(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

Json json_of(const Result& result) {
  const Case& c = result.what;
  Json entry = {{"kernel", c.kernel()},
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
  if (result.peer_seconds) entry["peer_seconds"] = *result.peer_seconds;
  return entry;
}

}  // namespace

std::vector<std::pair<std::string_view, double>> arithmetic_ceilings(const Machine& machine) {
  const Ceilings& ceilings = machine.ceilings;
  std::vector<std::pair<std::string_view, double>> named = {
      {"f32", ceilings.f32}, {"f16", ceilings.f16}, {"int8", ceilings.int8}};
  std::erase_if(named, [](const auto& ceiling) { return ceiling.second == 0; });
  return named;
}

std::string markdown_head(const Machine& machine) {
  std::string text = fmt::format("{}. Ceilings: read {} GB/s", machine.description,
                                 figure(machine.ceilings.read / 1e9));
  for (const auto& [name, peak] : arithmetic_ceilings(machine))
    text += fmt::format(", {} {} GFLOP/s", name, figure(peak / 1e9));
  const bool has_peer = !machine.peer_name.empty();
  text += "\n\n" + fmt::format(line_layout, "kernel", "shape", "type", "rows", "error", "µs",
                               "GB/s", "GFLOP/s", "of ceiling");
  if (has_peer) text += fmt::format(" {:>9} | speed-up |", machine.peer_name + " µs");
  text += fmt::format(
      "\n|{0:-<11}|{0:-<29}|{0:-<8}|{0:-<5}:|{0:-<8}:|{0:-<10}:|{0:-<8}:|{0:-<9}:|{0:-<13}:|", "");
  if (has_peer) text += fmt::format("{0:-<10}:|{0:-<9}:|", "");
  return text + "\n";
}

std::string markdown_row(const Machine& machine, const Result& result) {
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
  if (machine.peer_name.empty()) return text + "\n";
  const std::optional<double>& peer = result.peer_seconds;
  return text + fmt::format(" {:>9} | {:>8} |\n", peer ? figure(*peer * 1e6) : "",
                            peer ? figure(*peer / result.seconds) : "");
}

std::string json_report(std::span<const Sheet> sheets) {
  Json report = Json::array();
  for (const auto& [machine, results] : sheets) {
    Json entry = {
        {"backend", machine.description},     {"device", machine.options.gpu ? "cuda" : "cpu"},
        {"isa", machine.options.isa},         {"threads", machine.options.threads},
        {"rotation_bytes", machine.rotation}, {"read_gb_per_s", machine.ceilings.read / 1e9}};
    for (const auto& [name, peak] : arithmetic_ceilings(machine))
      entry[fmt::format("{}_gflop_per_s", name)] = peak / 1e9;
    if (!machine.peer_name.empty()) entry["peer"] = machine.peer_name;
    for (const Result& result : results) entry["cases"].push_back(json_of(result));
    report.push_back(entry);
  }
  return report.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace carat::cli::trials
