#pragma once

#include "carat/model.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/companions.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Describes any GGUF file and, if carat can run it, the memory that it would take.
struct InspectCommand {
  ModelChoice model;
  Companions companions;
  LoadOptions load;
  bool tensors = false;  ///< lists each tensor, not only the totals by type
};

void add_flags(CLI::App& app, InspectCommand& inspect);
void run(const InspectCommand& command);

}  // namespace carat::cli
