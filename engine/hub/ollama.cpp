#include "engine/hub/ollama.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/hub/system.h"
#include "engine/hub/text.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

/// A manifest of a GGUF model takes about 1 KiB, and one that lists each tensor some 300 KiB.
constexpr std::uintmax_t max_manifest_size = 16 << 20;

/// Shortens "[host/][namespace/]model[:tag]" as Ollama does, and adds the default tag.
std::string usual_name(std::string_view name) {
  for (const std::string_view prefix : {"registry.ollama.ai/", "ollama.com/", "library/"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const bool has_tag = name.find(':', name.rfind('/') + 1) != std::string_view::npos;
  return fmt::format("{}{}", name, has_tag ? "" : ":latest");
}

nlohmann::json read_manifest(const fs::path& path) {
  if (fs::file_size(path) > max_manifest_size) throw Error("it is over 16 MiB");
  std::ifstream file(path);
  if (!file) throw Error("it cannot be opened");
  return nlohmann::json::parse(file);
}

/// A digest becomes part of a path, so it must be nothing but a hash.
fs::path blob_path(const fs::path& store, const nlohmann::json& layer) {
  constexpr std::string_view prefix = "sha256:";
  const std::string digest = layer.at("digest");
  if (!digest.starts_with(prefix) || !is_hex(digest.substr(prefix.size()), 64))
    throw Error(fmt::format("expected a SHA-256 digest, found \"{}\"", digest.substr(0, 80)));
  return store / "blobs" / ("sha256-" + digest.substr(prefix.size()));
}

/// A manifest may instead list one manifest for each of Ollama's runners, of which the store holds
/// those that were pulled. Returns the one for llama.cpp, or else another of GGUF files.
nlohmann::json resolve_list(const fs::path& store, nlohmann::json manifest) {
  if (!manifest.contains("manifests")) return manifest;
  for (const char* runner : {"llamacpp", "ggml"}) {
    for (const nlohmann::json& child : manifest.at("manifests")) {
      if (child.value("runner", "") == runner && fs::exists(blob_path(store, child)))
        return read_manifest(blob_path(store, child));
    }
  }
  return {{"layers", nlohmann::json::array()}};
}

OllamaModel read_model(const fs::path& store, const fs::path& path, const std::string& name) {
  OllamaModel model = {name};
  try {
    const nlohmann::json manifest = resolve_list(store, read_manifest(path));
    for (const nlohmann::json& layer : manifest.at("layers")) {
      const auto is = [&](const std::string& kind) {
        return layer.at("mediaType") == "application/vnd.ollama.image." + kind;
      };
      if (is("model") && model.model.empty()) model.model = blob_path(store, layer);
      if (is("projector") && !model.mmproj) model.mmproj = blob_path(store, layer);
      if (is("draft") && !model.drafter) model.drafter = blob_path(store, layer);
      if (is("adapter")) model.problem = "it has a LoRA adapter, which carat cannot apply";
    }
    if (model.model.empty()) model.problem = "it is not stored as a GGUF file";
  } catch (const std::exception& error) {
    model.problem = fmt::format("cannot read its manifest {}: {}", path.string(), error.what());
  }
  return model;
}

std::vector<OllamaModel> models_in(const fs::path& store, const Callbacks& callbacks) {
  constexpr int tag_depth = 3;
  std::map<std::string, fs::path> manifests;
  for (const fs::path& root : {store / "manifests-v2", store / "manifests"}) {
    constexpr auto options = fs::directory_options::follow_directory_symlink;
    std::error_code failure;
    fs::recursive_directory_iterator entry(root, options, failure);
    for (; !failure && entry != fs::recursive_directory_iterator(); entry.increment(failure)) {
      if (entry.depth() < tag_depth) continue;
      entry.disable_recursion_pending();
      const std::string tag = entry->path().filename();
      const std::string model = entry->path().parent_path().lexically_relative(root);
      if (!tag.starts_with('.'))
        manifests.emplace(usual_name(fmt::format("{}:{}", model, tag)), entry->path());
    }
    if (failure == std::errc::permission_denied) {
      notify(callbacks, fmt::format("cannot read Ollama's store {}: {}; members of the group "
                                    "'ollama' may read the service's",
                                    store.string(), failure.message()));
      break;
    }
  }
  std::vector<OllamaModel> models;
  models.reserve(manifests.size());
  for (const auto& [name, path] : manifests) models.push_back(read_model(store, path, name));
  return models;
}

}  // namespace

std::vector<OllamaModel> ollama_models(const Callbacks& callbacks) {
  std::vector<OllamaModel> models;
  for (const fs::path& store : ollama_stores()) {
    for (OllamaModel& model : models_in(store, callbacks)) {
      if (std::ranges::count(models, model.name, &OllamaModel::name) == 0)
        models.push_back(std::move(model));
    }
  }
  return models;
}

std::optional<ModelFile> find_in_ollama(std::string_view name, const Callbacks& callbacks) {
  const std::string wanted = usual_name(lower_case(name));
  for (const OllamaModel& model : ollama_models(callbacks)) {
    if (lower_case(model.name) != wanted) continue;
    if (model.problem) throw Error(fmt::format("Ollama's {}: {}", model.name, *model.problem));
    return ModelFile{.path = model.model, .ollama_name = model.name};
  }
  return std::nullopt;
}

std::optional<fs::path> ollama_companion(const ModelFile& model, Companion kind) {
  // People link to a blob to give it a name, so follow links until one is named as a blob.
  std::error_code not_a_link;
  fs::path blob = fs::absolute(model.path);
  for (int links = 0; !blob.filename().native().starts_with("sha256-"); ++links) {
    blob = blob.parent_path() / fs::read_symlink(blob, not_a_link);
    if (not_a_link || links == 40) return std::nullopt;
  }
  const fs::path store = blob.lexically_normal().parent_path().parent_path();
  for (const OllamaModel& listed : models_in(store, {})) {
    const bool is_meant = model.ollama_name.empty() ? listed.model.filename() == blob.filename()
                                                    : listed.name == model.ollama_name;
    const auto& companion = kind == Companion::mmproj ? listed.mmproj : listed.drafter;
    if (is_meant && companion) return companion;
  }
  return std::nullopt;
}

}  // namespace carat::hub
