// Engines that take turns at the same tests, so that a machine's drift touches all alike.
#pragma once

#include <filesystem>
#include <span>

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/measure.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

/// Runs carat with each of `loads`, and each peer as carat does there: those are the arms. A round
/// gives every arm a fresh process, in the opposite order to the round before. Returns the "arms",
/// their "order", and the "tests" with each arm's rates and their ratios.
Report take_turns(const std::filesystem::path& file, std::span<const LoadOptions> loads,
                  std::span<const Workload> workloads, const BenchCommand& command);

/// Tables of the rates, with a column for each arm and each ratio, and of the memory.
std::string turns_markdown(const Report& turns);

}  // namespace carat::cli
