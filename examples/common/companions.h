// The files that go with a model: a drafter, and the mmproj with which it sees.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "carat/model.h"
#include "examples/common/models.h"

namespace carat::cli {

struct Companions {
  std::optional<std::string> drafter;           ///< -md: a file, a short name or "demo"
  std::optional<int> draft;                     ///< --draft, as in ChatOptions
  std::optional<std::filesystem::path> mmproj;  ///< --mmproj
  bool no_mmproj = false;
};

/// Adds the files that the flags name.
LoadOptions with_companions(LoadOptions load, const Companions& companions);

}  // namespace carat::cli
