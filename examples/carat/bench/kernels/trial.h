// One case on one machine: make operands, check the result, then time it.
#pragma once

#include <optional>

#include "examples/carat/bench/kernels/cases.h"
#include "examples/carat/bench/kernels/machine.h"

namespace carat::cli::trials {

struct Result {
  Case what;
  double error = 0;  ///< relative RMS, of the worst row; for sampling, the share of wrong tokens
  double tolerance = 0;
  double seconds = 0;           ///< the median; 0 if the check failed
  double least_seconds = 0;     ///< that the ceilings allow
  std::string_view bound = {};  ///< the ceiling which says so: "read", "f32", "f16" or "int8"
  std::optional<double> peer_seconds = {};

  bool passed() const { return error <= tolerance; }
};

Result run_trial(const Case& c, const Machine& machine, const Settings& settings);

}  // namespace carat::cli::trials
