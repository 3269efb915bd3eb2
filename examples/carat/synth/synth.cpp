#include "examples/carat/synth/synth.h"

#include <fmt/format.h>

#include "carat/error.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {

void add_flags(CLI::App& app, SynthCommand& synth) {
  add_text(app, "shape", "NAME", synth.options.shape, "The model to imitate")
      ->check(CLI::IsMember(synthetic::shape_names()))
      ->required();
  add_text(app, "file", "FILE", synth.out, "The GGUF file to write")->required();
  add_text(app, "--types", "NAME", synth.options.types,
           "Tensor types (default qat: Google's Q4_0 mix)")
      ->check(CLI::IsMember(synthetic::type_names()));
  add_number(app, "--seed", synth.options.seed, std::uint64_t{0}, UINT64_MAX,
             "Chooses the weights (default 0)");
  CLI::Option* const mmproj =
      app.add_flag("--mmproj", synth.mmproj, "Write its mmproj instead (default type BF16)");
  app.add_flag("--assistant", synth.assistant, "Write its MTP drafter instead")->excludes(mmproj);
  app.add_flag("--force", synth.force, "Replace the file if it exists");
}

void run(const SynthCommand& command) {
  if (!command.force && std::filesystem::exists(command.out)) {
    throw Error(fmt::format("{} exists; --force replaces it", command.out.string()));
  }
  ProgressBar bar("Writing", ProgressBar::Unit::bytes);
  const auto write = command.mmproj      ? synthetic::write_mmproj
                     : command.assistant ? synthetic::write_assistant
                                         : synthetic::write;
  write(command.out, command.options,
        [&](std::uint64_t done, std::uint64_t total) { bar.update(done, total); });
  bar.clear();
  notify(fmt::format("wrote {} of random weights to {}",
                     format_size(std::filesystem::file_size(command.out)), command.out.string()));
}

}  // namespace carat::cli
