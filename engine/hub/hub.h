// Models from the Hugging Face hub, kept in the cache that huggingface_hub uses.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>

#include "carat/error.h"
#include "engine/hub/names.h"

namespace carat::hub {

struct ModelFile {
  std::filesystem::path path;
  std::string repository = {};  ///< empty for a file from elsewhere
  bool is_fresh = false;        ///< the hub was asked for it just now
};

/// The model's file, from the cache if it is there. Only otherwise is the network used.
ModelFile get(const Reference& model);

/// As `get`, but first brings the cache up to the repository's latest commit.
ModelFile update(const Reference& model);

/// The hub, the network or the disk failed; another try may not.
class CompanionError : public Error {
 public:
  using Error::Error;
};

enum class Source { cache, cache_or_hub, hub };

/// A companion from the model's repository, if the source has one.
std::optional<std::filesystem::path> get_companion(const ModelFile& model, Companion kind,
                                                   Source source, const std::stop_token& stop = {});

/// Returns the SHA-256 of a file in hexadecimal, by which the hub identifies it.
std::string sha256_of(const std::filesystem::path& path);

}  // namespace carat::hub
