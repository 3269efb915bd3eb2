// carat::hub finds a model and its companions by name. It downloads them from the Hugging Face Hub
// into the cache that huggingface_hub uses, and it reads Ollama's store in place.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "carat/export.h"
#include "carat/model.h"

/// The folder that holds the demonstration model. The CMake target defines it for the programs that
/// link carat statically, since they can be anywhere.
#ifndef CARAT_DEMO_FOLDER
#define CARAT_DEMO_FOLDER ""
#endif

namespace carat::hub {

enum class Stage { downloading, verifying };

/// Lets the caller follow and stop a long call. The callbacks run on the calling thread.
struct Callbacks {
  /// Receives one-line remarks, such as that a request will be retried. They may quote a server, so
  /// escape control characters before showing them.
  std::function<void(std::string_view)> on_notice = {};
  /// Reports how many of one file's bytes are done.
  std::function<void(Stage stage, std::uint64_t done, std::uint64_t total)> on_progress = {};
  /// A stop makes the call throw. A later call resumes the download.
  std::stop_token stop = {};
};

/// A model on this machine, and where it came from.
struct ModelFile {
  std::filesystem::path path;    ///< the first shard, if there are several
  std::string repository = {};   ///< empty unless it is in the Hugging Face cache
  bool is_fresh = false;         ///< whether the hub was asked for it just now
  std::string ollama_name = {};  ///< empty unless it was found by a name such as "gemma4:e2b"
};

/// Returns the model's file, after downloading it if it is not cached. In this order, `name` is a
/// path, "demo", a short name such as "e2b", an Ollama name such as "gemma4:e2b", or a repository
/// as "owner/name[:quantisation]". If "demo" is not in `demo_folder`, it is taken from the
/// share/carat that is installed with carat.
CARAT_EXPORT ModelFile find(std::string_view name, const Callbacks& callbacks = {},
                            const std::filesystem::path& demo_folder = CARAT_DEMO_FOLDER);

/// Returns the model's MTP drafter, if it has one. That is downloaded only for a fresh model, so
/// that a cached model needs no network. A failed download gives a notice and no drafter.
CARAT_EXPORT std::optional<std::filesystem::path> find_drafter(const ModelFile& model,
                                                               const Callbacks& callbacks = {});

/// Returns the multimodal projector from the model's repository (downloaded if need be), its Ollama
/// manifest or its folder. Throws if there is none.
CARAT_EXPORT std::filesystem::path find_mmproj(const ModelFile& model,
                                               const Callbacks& callbacks = {});

/// Finds a model and loads it, with the companions that `options` does not name. The mmproj is
/// found only when it is first needed, so the model keeps the two callbacks for that download.
CARAT_EXPORT Model load(std::string_view name, const LoadOptions& options = {},
                        const Callbacks& callbacks = {},
                        const std::filesystem::path& demo_folder = CARAT_DEMO_FOLDER);

}  // namespace carat::hub
