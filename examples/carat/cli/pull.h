#pragma once

#include <optional>

#include "engine/hub/names.h"
#include "examples/carat/cli/command.h"

namespace carat::cli {

/// Downloads the latest version of a model, with its drafter, and prints its path.
struct PullCommand {
  std::optional<hub::Reference> repository;  ///< unset is the default model
  bool mmproj = false;
  bool no_drafter = false;
};

void add_flags(CLI::App& app, PullCommand& pull);
void run(const PullCommand& command);

}  // namespace carat::cli
