// The modes of `carat bench` that compare devices, engines or techniques.
#pragma once

#include <filesystem>
#include <span>

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/table.h"
#include "examples/carat/bench/workload.h"

namespace carat::cli {

/// Runs the same workloads in several configurations: carat with each of `loads`, and each peer
/// with the same settings. Every round gives each configuration a fresh process, in the opposite
/// order to the round before, so that a machine's drift affects all alike. Returns the
/// configurations under "arms", their "order", and the "tests" with each configuration's rates and
/// their ratios.
Report compare_in_rounds(const std::filesystem::path& file, std::span<const LoadOptions> loads,
                         std::span<const Workload> workloads, const BenchCommand& command);

/// A table of the rates and their ratios, and a table of the peak memory.
std::string comparison_markdown(const Report& comparison);

/// `--sweep`: times each prefill length, and each decode length after it, on the CPU and the GPU.
Report sweep_devices(const BenchCommand& command);
std::string sweep_markdown(const Report& sweep);

/// `--ladder`: times one answer repeatedly, each time with one more optimisation.
Report run_ladder(const BenchCommand& command);
std::string ladder_markdown(const Report& ladder);

}  // namespace carat::cli
