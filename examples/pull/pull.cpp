#include "examples/pull/pull.h"

#include "examples/common/models.h"
#include "examples/common/terminal.h"
#include "examples/hub/hub.h"

namespace carat::cli {

void run(const PullCommand& command) {
  write(stdout, hub::update(command.repository.value_or(default_model())).string() + "\n");
}

}  // namespace carat::cli
