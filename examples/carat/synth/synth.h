#pragma once

#include <filesystem>

#include "examples/carat/cli/command.h"
#include "examples/carat/synth/model.h"

namespace carat::cli {

/// Writes a synthetic model, so that speed and memory can be measured without a download.
struct SynthCommand {
  synthetic::Options options;
  std::filesystem::path out;
  bool mmproj = false;     ///< writes its vision and audio encoders instead
  bool assistant = false;  ///< writes its MTP drafter instead
  bool force = false;      ///< replaces an existing file
};

void add_flags(CLI::App& app, SynthCommand& synth);
void run(const SynthCommand& command);

}  // namespace carat::cli
