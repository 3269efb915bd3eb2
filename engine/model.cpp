#include "carat/model.h"

#include <fmt/format.h>

#include "engine/runtime/engine.h"

namespace carat {

Model::Model(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return Model(std::make_shared<Engine>(path, options));
}

ModelInfo Model::plan(const std::filesystem::path& path, const LoadOptions& options) {
  ModelInfo info;
  ModelFiles(path, options).place([&](Placement placement) { info = std::move(placement.info); });
  return info;
}

const ModelInfo& Model::info() const { return engine_->runtime().info(); }

Tokenizer Model::tokenizer() const { return Tokenizer(engine_->vocabulary()); }

std::string Model::backend() const { return engine_->runtime().batcher().description(); }

ContextFull::ContextFull(int needed, int context)
    : Error(fmt::format("{} tokens do not fit in the context of {}", needed, context)),
      needed_(needed),
      context_(context) {}

}  // namespace carat
