#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "carat/model.h"
#include "examples/bench/measure.h"

namespace carat::cli {

struct Measurement {
  std::filesystem::path file;
  ModelInfo model;
  std::string backend;  ///< what really ran, in the model's own words
  LoadOptions load;     ///< what was asked for
  Workload workload;
  std::vector<double> rates;
};

/// The head of a table whose columns fit `first`.
std::string markdown_head(const Measurement& first);
std::string markdown_row(const Measurement& measurement);

std::string json_report(std::span<const Measurement> measurements);

}  // namespace carat::cli
