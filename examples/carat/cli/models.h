// From the model that the command line names to its files: the model itself, its drafter for
// speculative decoding, and its multimodal projector (mmproj).
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "carat/model.h"
#include "carat/sampling.h"
#include "engine/hub/hub.h"

namespace carat::cli {

/// At most one member is set. With neither, the default model is meant.
struct ModelChoice {
  std::optional<std::string> name;           ///< -m: a file, a short name, an Ollama name or "demo"
  std::optional<hub::Reference> repository;  ///< -hf

  bool is_default() const { return !name && !repository; }
};

/// The flags for the files that accompany a model.
struct Companions {
  std::optional<std::string> drafter;           ///< -md, which takes what -m does
  std::optional<int> draft;                     ///< --draft, as in ChatOptions
  std::optional<std::filesystem::path> mmproj;  ///< --mmproj
  bool no_mmproj = false;
};

hub::Reference default_model();

/// Returns callbacks that show the hub's notices and progress on stderr.
hub::Callbacks show_progress(const std::stop_token& stop = {});

/// Returns the model's file, after downloading it if need be.
hub::ModelFile find_model(const ModelChoice& choice);
inline std::filesystem::path locate(const ModelChoice& choice) { return find_model(choice).path; }

/// Returns the small model that is bundled with carat.
std::filesystem::path locate_demo();

/// Returns `load` with the drafter and the mmproj that the flags name.
LoadOptions with_companions(LoadOptions load, const Companions& companions);

/// Returns the mmproj that the flags name, or else the one in the model's repository (downloaded if
/// need be), its Ollama manifest or its folder. Throws if there is none.
std::filesystem::path find_mmproj(const hub::ModelFile& model, const Companions& companions,
                                  const std::stop_token& stop = {});

enum class MediaKind { image, audio };

/// Throws if the model is of a size that has no audio encoder.
void check_takes_audio(const hub::ModelFile& model);

/// Downloads the mmproj if it is missing, and throws if the model cannot take such media. Make it
/// right after the load, and call it before accepting an image or a clip, while a failure or Ctrl-C
/// costs nothing.
using PrepareMmproj = std::function<void(MediaKind, const std::stop_token&)>;
PrepareMmproj prepare_mmproj(const hub::ModelFile& model, const Companions& companions);

/// Returns the context that -c asks for, or with a notice the model's own if that is shorter.
int context_for(const std::filesystem::path& model, int asked);

/// Model::load and Model::plan, with the companions that the flags name or that can be found. If a
/// drafter that was not named does not work, the model is loaded without it. The files of a loaded
/// model are watched; see watch.h.
Model load_model(const hub::ModelFile& model, const Companions& companions,
                 const LoadOptions& load);
ModelInfo plan_model(const hub::ModelFile& model, const Companions& companions,
                     const LoadOptions& load);

/// Biases the end-of-generation tokens down, so that an answer runs until its token limit.
void ban_end_tokens(const Tokenizer& tokenizer, Sampling& sampling);

}  // namespace carat::cli
