// Lists the models on this machine, and removes one from the Hugging Face cache.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

#include "carat/gguf.h"
#include "engine/hub/ollama.h"
#include "engine/hub/repository.h"
#include "engine/hub/text.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> types_by_bytes(const gguf::File& file) {
  std::map<std::string, std::uint64_t> bytes;
  for (const gguf::Tensor& tensor : file.tensors())
    bytes[std::string(gguf::type_info(tensor.type).name)] += tensor.data.size();
  std::vector<std::string> types;
  types.reserve(bytes.size());
  for (const auto& entry : bytes) types.push_back(entry.first);
  std::ranges::stable_sort(types, std::greater(), [&](const auto& type) { return bytes[type]; });
  return types;
}

StoredModel examine(const std::string& name, const ModelFile& file) {
  StoredModel model = {name, file};
  for (const fs::path& shard : shard_paths(file.path)) model.size += size_or_zero(shard);
  model.problem = problem_with(file.path, [&](const fs::path& path) {
    model.types = types_by_bytes(gguf::File(path));
    check_model(path);
    model.has_drafter = get_companion(file, Companion::drafter, Lookup::cache).has_value();
    model.has_mmproj = get_companion(file, Companion::mmproj, Lookup::cache).has_value();
  });
  // The loader's messages begin with the path, which the entry already has.
  const std::string prefix = file.path.string() + ": ";
  if (model.problem && model.problem->starts_with(prefix)) model.problem->erase(0, prefix.size());
  return model;
}

/// The files of all a repository's snapshots, and its models with the latest path of each.
struct CachedFiles {
  FileNames files;
  std::map<std::string, fs::path> models;
};

CachedFiles cached_files(const Cache& cache) {
  const std::vector<Snapshot> snapshots = cache.snapshots();
  std::set<std::string> files;
  for (const Snapshot& snapshot : snapshots)
    files.insert(snapshot.files.begin(), snapshot.files.end());
  CachedFiles cached = {{files.begin(), files.end()}, {}};
  for (const std::string& name : model_files(cached.files)) {
    const auto has_it = [&](const Snapshot& snapshot) {
      return fs::exists(snapshot.folder / name);
    };
    const auto latest = std::ranges::find_if(snapshots, has_it);
    const fs::path path = (latest != snapshots.end() ? *latest : snapshots.front()).folder / name;
    if (is_model_name(name) || !problem_with(path, check_model)) cached.models.emplace(name, path);
  }
  return cached;
}

/// Returns the one file that is to be removed, or nullopt if the repository has no model left.
std::optional<std::string> file_to_remove(const CachedFiles& cached, const std::string& selector) {
  FileNames models;
  for (const auto& model : cached.models) models.push_back(model.first);
  const FileNames matches = selector.empty() ? models : matching_models(cached.files, selector);
  if (matches.size() == 1) return matches.front();
  if (matches.size() > 1)
    throw Error(fmt::format("add :FILE to choose one of {}", fmt::join(matches, ", ")));
  if (selector.empty()) return std::nullopt;
  const std::string others = fmt::format("; the cache has {}", fmt::join(models, ", "));
  throw Error(fmt::format("nothing cached matches {}{}", selector, models.empty() ? "" : others));
}

std::uint64_t remove_from(const Cache& cache, const std::string& selector,
                          const Callbacks& callbacks) {
  const CachedFiles cached = cached_files(cache);
  const std::optional<std::string> chosen = file_to_remove(cached, selector);
  FileNames doomed;
  if (chosen) doomed.push_back(*chosen);
  if (!chosen || (cached.models.size() == 1 && cached.models.contains(*chosen))) {
    for (const Companion kind : {Companion::drafter, Companion::mmproj}) {
      for (const std::string& name : companion_files(cached.files, kind, "")) {
        if (name != chosen) doomed.push_back(name);
      }
    }
  }

  std::uint64_t freed = selector.empty() ? cache.remove_partial_files(callbacks) : 0;
  if (doomed.empty() && freed == 0) throw Error("the cache has no GGUF file of it");
  for (const std::string& name : doomed) {
    notify(callbacks, fmt::format("removing {}", name));
    freed += cache.remove(shard_names(name), callbacks);
  }
  return freed;
}

}  // namespace

std::vector<StoredModel> list(const Callbacks& callbacks) {
  std::vector<StoredModel> models;
  const fs::path root = Settings::from_environment().cache;
  for (const std::string& repository : Cache::repositories(root)) {
    try {
      const CachedFiles cached = cached_files(Cache(root, repository));
      for (const auto& [file, path] : cached.models) {
        const std::string name = cached.models.size() == 1 ? short_name(repository)
                                                           : fmt::format("{}:{}", repository, file);
        models.push_back(examine(name, {path, repository}));
      }
    } catch (const fs::filesystem_error& error) {
      notify(callbacks, fmt::format("cannot list {}: {}", repository, error.what()));
    }
  }
  for (const OllamaModel& model : ollama_models(callbacks)) {
    models.push_back(examine(model.name, {.path = model.model, .ollama_name = model.name}));
    if (model.problem) models.back().problem = model.problem;
  }
  return models;
}

std::uint64_t remove(const Reference& model, const Callbacks& callbacks) {
  try {
    const fs::path root = Settings::from_environment().cache;
    const std::uint64_t freed =
        remove_from(Cache(root, model.repository), model.selector, callbacks);
    // Another program may use what is in another repository, so that is for the user to remove.
    for (const std::string& other : companion_repositories(model.repository, Companion::drafter)) {
      const FileNames files = cached_files(Cache(root, other)).files;
      const bool has_only_drafter = std::ranges::none_of(files, is_model_name) &&
                                    !companion_files(files, Companion::drafter, "").empty();
      if (other != model.repository && has_only_drafter)
        notify(callbacks, fmt::format("its drafter stays; `carat rm {}` removes that", other));
    }
    return freed;
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("cannot remove {}: {}", model.repository, error.what()));
  }
}

}  // namespace carat::hub
