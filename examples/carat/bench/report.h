#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "carat/model.h"
#include "examples/carat/bench/measure.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

struct Measurement {
  std::filesystem::path file;
  std::string model;  ///< its size
  Report engine;      ///< what really ran, from attest_engine
  LoadOptions load;   ///< what was asked for
  Workload workload;
  std::vector<double> rates;
  Report comparison = Report::object();  ///< more fields, if there are peers
};

/// The head of a table whose columns fit `first`.
std::string markdown_head(const Measurement& first);
std::string markdown_row(const Measurement& measurement);

std::string json_report(std::span<const Measurement> measurements);

}  // namespace carat::cli
