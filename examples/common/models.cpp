#include "examples/common/models.h"

#include "carat/error.h"

namespace carat::cli {

std::filesystem::path locate(const ModelChoice& choice) {
  if (!choice.name) throw Error("name a model file with -m");
  return *choice.name;
}

}  // namespace carat::cli
