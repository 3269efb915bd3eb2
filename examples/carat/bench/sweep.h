#pragma once

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

/// Times each prompt length, and each answer length after it, on the CPU and the GPU in turn.
Report sweep_devices(const BenchCommand& command);
std::string sweep_markdown(const Report& sweep);

}  // namespace carat::cli
