#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "engine/multimodal/encoder_cache.h"
#include "engine/sampling/speculative/draft_model.h"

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
  EncoderCache sight;
  std::optional<DraftModel> small_model;

 private:
  std::optional<gguf::File> assistant_file_;
};

}  // namespace carat
