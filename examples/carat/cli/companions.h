// The files that go with a model: a drafter, and the mmproj with which it sees.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "carat/model.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

struct Companions {
  std::optional<std::string> drafter;           ///< -md: a file, a short name or "demo"
  std::optional<int> draft;                     ///< --draft, as in ChatOptions
  std::optional<std::filesystem::path> mmproj;  ///< --mmproj
  bool no_mmproj = false;
};

/// Adds the files that the flags name.
LoadOptions with_companions(LoadOptions load, const Companions& companions);

/// The assistant drafter in a model's repository. It is downloaded along with the model and not
/// later, so that a cached model needs no network. A failure is only a notice.
std::optional<std::filesystem::path> find_drafter(const hub::ModelFile& model);

/// The one that the flags name, else that of the model's repository, downloaded if need be, else
/// the one beside the model. Throws if there is none.
std::filesystem::path find_mmproj(const hub::ModelFile& model, const Companions& companions,
                                  const std::stop_token& stop = {});

/// To be made right after the load, and called before an image is accepted, while a failure or
/// Ctrl-C costs nothing. It downloads what is missing, and throws if the model cannot see.
using PrepareSight = std::function<void(const std::stop_token&)>;
PrepareSight prepare_sight(const hub::ModelFile& model, const Companions& companions);

/// Model::load and Model::plan, with the companions that are named or else found. A drafter that
/// was only found is given up if it does not work.
Model load_model(const hub::ModelFile& model, const Companions& companions,
                 const LoadOptions& load);
ModelInfo plan_model(const hub::ModelFile& model, const Companions& companions,
                     const LoadOptions& load);

}  // namespace carat::cli
