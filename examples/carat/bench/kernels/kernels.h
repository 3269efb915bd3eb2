#pragma once

#include <optional>
#include <string>
#include <vector>

#include "carat/model.h"
#include "examples/carat/bench/kernels/cases.h"
#include "examples/carat/bench/kernels/processor.h"
#include "examples/carat/cli/command.h"

namespace carat::cli {

/// Checks each kernel against the reference, then times it.
struct KernelsCommand {
  enum class Output { markdown, json, svg };

  std::vector<kernel_bench::Case> cases;
  Device device = Device::automatic;
  std::vector<std::string> cpu_sets;  ///< if both lists are empty, every instruction set runs
  std::vector<std::string> gpu_sets;
  int threads = 0;
  kernel_bench::KernelSettings settings;
  Output output = Output::markdown;
};

void add_flags(CLI::App& app, KernelsCommand& command);
void run(const KernelsCommand& command);

}  // namespace carat::cli
