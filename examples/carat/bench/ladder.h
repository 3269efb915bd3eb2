#pragma once

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

/// Times one answer again and again, each time with one more technique.
Report climb_ladder(const BenchCommand& command);
std::string ladder_markdown(const Report& ladder);

}  // namespace carat::cli
