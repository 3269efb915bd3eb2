// Finds Gemma 4's files. It downloads them from the Hugging Face Hub into the cache that
// huggingface_hub uses, and it reads Ollama's store in place. Every failure is a carat::Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "carat/error.h"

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

  void notify(std::string_view message) const {
    if (on_notice) on_notice(message);
  }
};

/// A model on the hub.
struct Reference {
  std::string repository;  ///< "owner/name"
  std::string selector;    ///< a quantisation such as "Q4_K_M", a file's name, or empty
};

/// Parses "owner/name[:selector]", or one of the short names for Google's files, such as "e2b".
std::optional<Reference> parse_reference(std::string_view text);

/// A model on this machine, and where it came from.
struct ModelFile {
  std::filesystem::path path;    ///< the first shard, if there are several
  std::string repository = {};   ///< empty unless it is in the Hugging Face cache
  bool is_fresh = false;         ///< whether the hub was asked for it just now
  std::string ollama_name = {};  ///< empty unless it was found by a name such as "gemma4:e2b"
};

/// Returns the model from the cache, and uses the network only if no usable copy is there. A file
/// whose header shows that carat cannot run it is refused before the rest is downloaded.
ModelFile get(const Reference& model, const Callbacks& callbacks = {});

/// As `get`, but first brings the cache up to the repository's latest commit.
ModelFile update(const Reference& model, const Callbacks& callbacks = {});

/// Looks a name such as "gemma4:e2b" up in Ollama's store. Returns nullopt if it is not there.
std::optional<ModelFile> find_in_ollama(std::string_view name, const Callbacks& callbacks = {});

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

/// Returns the paths of all the shards of the model that `path` belongs to, judging by its name.
std::vector<std::filesystem::path> shard_paths(const std::filesystem::path& path);

/// Returns the SHA-256 of a file in hexadecimal, by which the hub identifies it.
std::string sha256_of(const std::filesystem::path& path);

}  // namespace carat::hub
