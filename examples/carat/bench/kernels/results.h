// The outcome of checking and timing kernels, and the reports that show it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "examples/carat/bench/kernels/cases.h"
#include "examples/carat/bench/kernels/processor.h"

namespace carat::cli::kernel_bench {

struct CaseResult {
  Case what;
  double error = 0;  ///< relative RMS error of the worst row; for top-k, the share of wrong tokens
  double tolerance = 0;
  double seconds = 0;           ///< the median; 0 if the check failed
  double least_seconds = 0;     ///< the shortest time that the hardware's ceilings allow
  std::string_view bound = {};  ///< the ceiling that sets it: "read", "f32", "f16" or "int8"
  std::optional<double> baseline_seconds = {};

  bool passed() const { return error <= tolerance; }
};

struct IsaResults {
  Processor processor;
  std::vector<CaseResult> results = {};
};

CaseResult run_case(const Case& c, const Processor& processor, const KernelSettings& settings);

/// The names and values of the arithmetic ceilings that the hardware has.
std::vector<std::pair<std::string_view, double>> arithmetic_ceilings(const Processor& processor);

std::string markdown_head(const Processor& processor);
std::string markdown_row(const Processor& processor, const CaseResult& result);
std::string json_report(std::span<const IsaResults> all_results);

/// An SVG roofline chart with a panel for each instruction set.
std::string roofline_chart(std::span<const IsaResults> all_results);

}  // namespace carat::cli::kernel_bench
