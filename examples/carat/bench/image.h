#pragma once

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

/// Times a chat from the pixels of a picture that it has not seen to its first token.
Report time_pictures(const BenchCommand& command);
std::string pictures_markdown(const Report& pictures);

}  // namespace carat::cli
