#pragma once

#include <filesystem>

#include "examples/carat/cli/command.h"
#include "examples/carat/synth/model.h"

namespace carat::cli {

/// Writes a twin, so that speed and memory can be measured without a download.
struct SynthCommand {
  synthetic::Options twin;
  std::filesystem::path out;
  bool mmproj = false;     ///< writes its vision encoder instead
  bool assistant = false;  ///< writes its drafter instead
  bool force = false;      ///< replaces an existing file
};

void add_flags(CLI::App& app, SynthCommand& synth);
void run(const SynthCommand& command);

}  // namespace carat::cli
