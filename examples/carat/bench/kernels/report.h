#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "examples/carat/bench/kernels/trial.h"

namespace carat::cli::trials {

struct Sheet {
  Machine machine;
  std::vector<Result> results = {};
};

/// Those that the machine has, by name.
std::vector<std::pair<std::string_view, double>> arithmetic_ceilings(const Machine& machine);

std::string markdown_head(const Machine& machine);
std::string markdown_row(const Machine& machine, const Result& result);

std::string json_report(std::span<const Sheet> sheets);

/// An SVG picture with a panel for each sheet.
std::string roofline_chart(std::span<const Sheet> sheets);

}  // namespace carat::cli::trials
