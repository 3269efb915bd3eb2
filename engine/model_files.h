#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "engine/draft/small_model.h"
#include "engine/sight.h"

namespace carat {

/// A model and its companions: opened and checked against each other, with no weights read.
class ModelFiles {
 public:
  ModelFiles(const std::filesystem::path& path, LoadOptions asked);

  /// As the function of that name, with the companions.
  void place(const std::function<void(Placement)>& use) const;

  gguf::File file;
  Weights weights;
  LoadOptions options;
  Sight sight;
  std::optional<SmallModel> small_model;

 private:
  std::optional<gguf::File> assistant_file_;
};

}  // namespace carat
