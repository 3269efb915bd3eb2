// `carat pull`: downloads a model to the Hugging Face cache.
#include "engine/hub/hub.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/models.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// Downloads the latest version of a model, with its drafter, and prints its path.
struct PullCommand {
  std::optional<hub::Reference> repository;  ///< unset is the default model
  bool mmproj = false;
  bool no_drafter = false;
};

void add_flags(CLI::App& app, PullCommand& pull) {
  add_repository(app, "model", pull.repository,
                 fmt::format("A Hugging Face repository, {} (default e2b)", short_names));
  app.add_flag("--mmproj", pull.mmproj, "Also get the file that images need, for use offline");
  app.add_flag("--no-drafter", pull.no_drafter, "Leave out the repository's drafter");
}

void run(const PullCommand& command) {
  const hub::ModelFile model = hub::update(command.repository.value_or(default_model()));
  if (!command.no_drafter) find_drafter(model);
  if (command.mmproj && !hub::get_companion(model, hub::Companion::mmproj, hub::Source::hub))
    throw Error(fmt::format("{} has no mmproj", model.repository));
  write(stdout, model.path.string() + "\n");
}

}  // namespace

Command define_pull(CLI::App& app) { return define_command<PullCommand>(app); }

}  // namespace carat::cli
