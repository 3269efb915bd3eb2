#pragma once

#include <filesystem>
#include <optional>

#include "carat/model.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Writes the logits for given token ids, to compare with another implementation's.
struct LogitsCommand {
  ModelChoice model;
  LoadOptions load;
  std::filesystem::path ids;
  std::filesystem::path out;
  std::optional<int> step;  ///< tokens in each feed; unset feeds them all at once
  bool last = false;
};

void add_flags(CLI::App& app, LogitsCommand& logits);
void run(const LogitsCommand& command);

}  // namespace carat::cli
