// Chooses among a repository's files by their names. A name becomes part of a path in the cache, so
// one that would lead out of its folder is never chosen.
#pragma once

#include <string>
#include <vector>

#include "engine/hub/hub.h"

namespace carat::hub {

/// The paths of files within a repository.
using FileNames = std::vector<std::string>;

/// Returns the short name of one of Google's repositories, and any other repository's own name.
std::string short_name(const std::string& repository);

/// Returns the repositories that may hold a companion of this repository's model, the best first.
std::vector<std::string> companion_repositories(const std::string& repository, Companion kind);

/// Whether the name is that of a GGUF file, and not of a drafter, an mmproj or the like.
bool is_model_name(const std::string& file);

/// Returns the names of all the shards of the model that `file` belongs to, in order.
FileNames shard_names(const std::string& file);

/// Returns the first shard of each language model, the shortest name first.
FileNames model_files(const FileNames& files);

/// Returns the first shard of each model that `selector` may mean, the best first. A selector that
/// is a file's exact name means that file, whatever it holds.
FileNames matching_models(const FileNames& files, const std::string& selector);

/// Returns the files that are named as such a companion of the file `model`, the best first.
FileNames companion_files(const FileNames& files, Companion kind, const std::string& model);

/// Whether two names differ in nothing but the precision, as "mmproj-F16" and "mmproj-BF16" do.
bool differ_only_in_precision(const std::string& a, const std::string& b);

}  // namespace carat::hub
