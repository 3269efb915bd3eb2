#include <exception>
#include <new>

#include "examples/carat/cli/command.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"

int main(int argc, char** argv) {
  using namespace carat::cli;
  reserve_standard_streams();
  try {
    parse_command_line({argv + 1, argv + argc})();
    return 0;
  } catch (const UsageError& error) {
    notify(error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    notify("out of memory");
    return 1;
  } catch (const std::exception& error) {
    exit_if_model_changed();  // which would be the real cause
    notify(error.what());
    return 1;
  }
}
