// The names of repositories and their files. Each becomes part of a path in the cache, so each is
// checked here.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace carat::hub {

struct Reference {
  std::string repository;  ///< owner/name
  std::string selector;    ///< a quantisation, a file's name, or empty
};

enum class Companion { drafter, mmproj };

/// Picks from the names of a repository's files. None means that what is wanted is not there.
using Select = std::function<std::vector<std::string>(const std::vector<std::string>& files)>;

/// Parses "owner/name" with an optional ":selector".
std::optional<Reference> parse_reference(std::string_view text);

/// Whether `text` is lower-case hexadecimal of this length.
bool is_hash(std::string_view text, std::size_t digits);

/// The files of the one model that `selector` means, its first shard first. Empty if it means none,
/// or if a shard is missing. Names that would lead out of their folder are never chosen.
std::vector<std::string> select_files(const std::vector<std::string>& files,
                                      const std::string& selector);

/// The files that by their names are such a companion of the file `model`, the best first.
std::vector<std::string> companion_files(const std::vector<std::string>& files, Companion kind,
                                         const std::string& model);

/// The GGUF files that hold a language model, or its first shard; the shortest name first.
std::vector<std::string> model_files(const std::vector<std::string>& files);

}  // namespace carat::hub
