// What the hub's files and the program share beyond carat/hub.h. It is not installed. Every failure
// is a carat::Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "carat/error.h"
#include "carat/hub.h"

namespace carat::hub {

inline void notify(const Callbacks& callbacks, std::string_view message) {
  if (callbacks.on_notice) callbacks.on_notice(message);
}

/// A model on the hub.
struct Reference {
  std::string repository;  ///< "owner/name"
  std::string selector;    ///< a quantisation such as "Q4_K_M", a file's name, or empty
};

/// Parses "owner/name[:selector]", or one of the short names for Google's files, such as "e2b".
std::optional<Reference> parse_reference(std::string_view text);

/// Returns the model from the cache, and uses the network only if no usable copy is there. A file
/// whose header shows that carat cannot run it is refused before the rest is downloaded.
ModelFile get(const Reference& model, const Callbacks& callbacks = {});

/// As `get`, but first brings the cache up to the repository's latest commit.
ModelFile update(const Reference& model, const Callbacks& callbacks = {});

/// Looks a name such as "gemma4:e2b" up in Ollama's store. Returns nullopt if it is not there.
std::optional<ModelFile> find_in_ollama(std::string_view name, const Callbacks& callbacks = {});

/// The demonstration model and its drafter.
inline constexpr std::string_view demo_model = "carat-demo.gguf";
inline constexpr std::string_view demo_drafter = "carat-demo-draft.gguf";

/// Returns one of those two, from `folder` or else from the share/carat that belongs to this code.
std::filesystem::path find_bundled(std::string_view file, const std::filesystem::path& folder = {});

/// As `find`, but returns nullopt for a repository, and a path even if there is no such file.
std::optional<ModelFile> find_unless_repository(std::string_view name, const Callbacks& callbacks,
                                                const std::filesystem::path& demo_folder = {});

/// The files that go with a model: its MTP drafter, and its multimodal projector.
enum class Companion { drafter, mmproj };

/// Where to look for a companion of a model from the hub.
enum class Lookup { cache, cache_then_hub, hub };

/// The hub, the network or the disk failed while getting a companion. Another try may succeed.
class CompanionError : public Error {
 public:
  using Error::Error;
};

/// Returns the model's companion from its repository, its Ollama manifest or its folder, or nullopt
/// if there is none.
std::optional<std::filesystem::path> get_companion(const ModelFile& model, Companion kind,
                                                   Lookup lookup, const Callbacks& callbacks = {});

/// No mmproj is found for the model, so the user has to name one.
class NoMmproj : public Error {
 public:
  /// `reason` goes on from "images and audio need ...".
  explicit NoMmproj(const std::string& reason)
      : Error("images and audio need the mmproj option" + reason), reason_(reason) {}

  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

/// The memory plan keeps room for an mmproj that may come later, so this must not promise too much.
bool may_have_mmproj(const ModelFile& model);

/// Calls `open`, which is like Model::load or Model::plan, with the model's own drafter if it has
/// one. If that drafter does not work, it gives a notice and opens the model alone.
template <typename Open>
auto open_with_drafter(Open open, const ModelFile& model, const LoadOptions& options,
                       const Callbacks& callbacks) {
  const std::optional<std::filesystem::path> drafter = find_drafter(model, callbacks);
  if (!drafter) return open(model.path, options);
  try {
    LoadOptions drafted = options;
    drafted.drafter = *drafter;
    return open(model.path, drafted);
  } catch (const Error& error) {
    auto result = open(model.path, options);  // which throws if the drafter was not to blame
    notify(callbacks, std::string("going on without the drafter: ") + error.what());
    return result;
  }
}

struct StoredModel {
  std::string name;  ///< as `parse_reference` or `find_in_ollama` takes it
  ModelFile file;
  std::uint64_t size = 0;               ///< of all its shards, in bytes
  std::vector<std::string> types = {};  ///< its tensor types, in falling order of their bytes
  bool has_drafter = false;
  bool has_mmproj = false;
  std::optional<std::string> problem = {};  ///< why carat cannot run it
};

/// Lists the GGUF models in the Hugging Face cache, and then those in Ollama's store.
std::vector<StoredModel> list(const Callbacks& callbacks = {});

/// Deletes every cached version of one model, and the repository's companions along with its last
/// model. Returns the number of bytes freed. It only ever touches the Hugging Face cache.
std::uint64_t remove(const Reference& model, const Callbacks& callbacks = {});

/// Returns the executable or shared library that this code is linked into.
std::filesystem::path module_path();

/// Returns the paths of all the shards of the model that `path` belongs to, judging by its name.
std::vector<std::filesystem::path> shard_paths(const std::filesystem::path& path);

/// Returns the SHA-256 of a file in hexadecimal, by which the hub identifies it.
std::string sha256_of(const std::filesystem::path& path);

}  // namespace carat::hub
