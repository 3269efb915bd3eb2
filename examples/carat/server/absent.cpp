// Takes the server's place in a build without cpp-httplib.
#include "examples/carat/server/serve.h"

namespace carat::cli {

void run(const ServeCommand& /*command*/) {
  throw Error(
      "this carat was built without the server: install cpp-httplib (0.11 to 0.18; Debian's "
      "libcpp-httplib-dev), delete the build folder and build again");
}

}  // namespace carat::cli
