#pragma once

#include <optional>

#include "examples/hub/names.h"

namespace carat::cli {

/// Downloads the latest version of a model and prints its path.
struct PullCommand {
  std::optional<hub::Reference> repository;  ///< unset is the default model
};

void run(const PullCommand& command);

}  // namespace carat::cli
