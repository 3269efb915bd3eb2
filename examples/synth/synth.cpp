#include "examples/synth/synth.h"

#include <fmt/format.h>

#include "carat/error.h"
#include "examples/common/progress.h"
#include "examples/common/terminal.h"

namespace carat::cli {

void run(const SynthCommand& command) {
  if (!command.force && std::filesystem::exists(command.out)) {
    throw Error(fmt::format("{} exists; --force replaces it", command.out.string()));
  }
  ProgressBar bar("Writing", ProgressBar::Unit::bytes);
  twin::write(command.out, command.twin,
              [&](std::uint64_t done, std::uint64_t total) { bar.update(done, total); });
  bar.clear();
  notify(fmt::format("wrote {} of random weights to {}",
                     format_size(std::filesystem::file_size(command.out)), command.out.string()));
}

}  // namespace carat::cli
