#include "carat/model.h"

#include <fmt/format.h>

#include <utility>

#include "engine/runtime/loaded_model.h"

namespace carat {

Model::Model(std::shared_ptr<LoadedModel> loaded) : loaded_(std::move(loaded)) {}

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return Model(LoadedModel::load(path, options));
}

ModelInfo Model::plan(const std::filesystem::path& path, const LoadOptions& options) {
  return LoadedModel::plan(path, options);
}

const ModelInfo& Model::info() const { return loaded_->runner().info(); }

Tokenizer Model::tokenizer() const { return Tokenizer(loaded_->vocabulary()); }

std::string Model::backend() const { return loaded_->runner().description(); }

ContextFull::ContextFull(int needed, int context)
    : Error(fmt::format("{} tokens do not fit in the context of {}", needed, context)),
      needed_(needed),
      context_(context) {}

}  // namespace carat
