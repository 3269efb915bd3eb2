#include "examples/pull/pull.h"

#include "examples/common/flags.h"
#include "examples/common/models.h"
#include "examples/common/terminal.h"
#include "examples/hub/hub.h"

namespace carat::cli {

void add_flags(CLI::App& app, PullCommand& pull) {
  add_repository(app, "model", pull.repository,
                 fmt::format("A Hugging Face repository, {} (default e2b)", short_names));
}

void run(const PullCommand& command) {
  write(stdout, hub::update(command.repository.value_or(default_model())).string() + "\n");
}

}  // namespace carat::cli
