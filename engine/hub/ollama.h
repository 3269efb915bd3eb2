// Reads Ollama's store, and never writes to it:
//
//   blobs/sha256-HASH                                   a GGUF file, a manifest or a small text
//   manifests/registry.ollama.ai/NAMESPACE/MODEL/TAG    a manifest, which lists a model's blobs
//   manifests-v2/ollama.com/NAMESPACE/MODEL/TAG         the same in newer versions
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/hub/hub.h"

namespace carat::hub {

struct OllamaModel {
  std::string name;  ///< as `ollama list` shows it
  std::filesystem::path model = {};
  std::optional<std::filesystem::path> drafter = {};
  std::optional<std::filesystem::path> mmproj = {};
  std::optional<std::string> problem = {};  ///< why the manifest gives no model that carat can run
};

/// Returns the models of every store. A store that cannot be read gives a notice.
std::vector<OllamaModel> ollama_models(const Callbacks& callbacks);

/// Returns the companion that a manifest lists beside the model's blob, whether the model was found
/// by its name or given as a path.
std::optional<std::filesystem::path> ollama_companion(const ModelFile& model, Companion kind);

}  // namespace carat::hub
