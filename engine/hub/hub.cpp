// Chooses a model and its companions: from the cache if it can, and otherwise from the hub.
#include "engine/hub/hub.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "carat/gguf.h"
#include "engine/hub/ollama.h"
#include "engine/hub/repository.h"
#include "engine/hub/text.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_selector(const FileNames& files, const std::string& selector) {
  FileNames models = model_files(files);
  if (models.empty()) throw Error("the repository holds no GGUF model");
  constexpr std::size_t max_shown = 40;
  if (models.size() > max_shown) {
    models.resize(max_shown);
    models.emplace_back("...");
  }
  const std::string problem = selector.empty() ? "add :QUANT or :FILE to choose a model"
                                               : fmt::format("no whole model matches {}", selector);
  throw Error(fmt::format("{}; there are {}", problem, fmt::join(models, ", ")));
}

/// A selector may name a file that is not meant to be a model, such as "mmproj-F16.gguf".
bool selects_other_file(const Reference& model) {
  return fs::path(model.selector).has_extension() && !is_model_name(model.selector);
}

/// Whether a cached file is as it was published, even if carat cannot run it.
bool is_intact(const fs::path& path, const Callbacks& callbacks) {
  if (!problem_with(path, check_gguf)) return true;
  std::error_code not_a_link;
  const std::string hash = fs::read_symlink(path, not_a_link).filename();
  return !not_a_link && hash_like(hash, path, callbacks) == hash;
}

/// Returns the best cached file that carat can run, and gives a notice for each that it passes
/// over. An intact file that cannot run is returned only if the hub could not offer another.
std::optional<fs::path> find_cached_model(const Repository& repository, const Reference& model,
                                          const Callbacks& callbacks) {
  const std::vector<fs::path> paths = repository.cached(
      [&](const FileNames& files) { return matching_models(files, model.selector); });
  const bool is_other_file = selects_other_file(model);
  std::vector<std::pair<fs::path, std::string>> unusable;
  std::optional<fs::path> found;
  for (const fs::path& path : paths) {
    const auto problem = problem_with(path, is_other_file ? check_gguf : check_model);
    if (!problem) {
      found = path;
      break;
    }
    // A drafter that is cached without a model was only a candidate in case it proved to be one.
    if (is_other_file || is_model_name(path.filename())) unusable.emplace_back(path, *problem);
  }
  for (const auto& [path, problem] : unusable) {
    if (!found && repository.is_offline() && is_intact(path, callbacks)) return path;
    if (!found && !model.selector.empty() && !problem_with(path, check_gguf)) return path;
    notify(callbacks, fmt::format("passing over a cached file: {}", problem));
  }
  return found;
}

ModelFile get_model(const Reference& model, bool wants_latest, const Callbacks& callbacks) {
  try {
    Repository repository(model.repository, callbacks);
    if (!wants_latest || repository.is_offline()) {
      if (const auto path = find_cached_model(repository, model, callbacks))
        return {*path, model.repository};
    }
    FileNames listed;
    const auto select = [&](const FileNames& files) {
      return matching_models(listed = files, model.selector);
    };
    const auto path = repository.fetch(select, selects_other_file(model) ? nullptr : check_model);
    if (!path) refuse_selector(listed, model.selector);
    return {*path, model.repository, true};
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("cannot get {}: {}", model.repository, error.what()));
  }
}

std::optional<fs::path> companion_in(const std::string& name, const ModelFile& model,
                                     Companion kind, Lookup lookup, const Callbacks& callbacks) {
  const auto select = [&](const FileNames& files) {
    return companion_files(files, kind, model.path.filename());
  };
  Repository repository(name, callbacks);
  if (lookup != Lookup::hub || repository.is_offline()) {
    for (const fs::path& path : repository.cached(select)) {
      const std::optional<std::string> problem = problem_with(path, check_gguf);
      if (!problem) return path;
      notify(callbacks,
             fmt::format("passing over a cached file, which `carat pull` repairs: {}", *problem));
    }
    if (lookup == Lookup::cache) return std::nullopt;
  }
  return repository.fetch(select, companion_check(model.path, kind));
}

/// Tries each repository that may have the companion. Throws the first failure if none has it.
std::optional<fs::path> published_companion(const ModelFile& model, Companion kind, Lookup lookup,
                                            const Callbacks& callbacks) {
  const std::vector<std::string> names = companion_repositories(model.repository, kind);
  std::optional<std::string> failure;
  for (const std::string& name : names) {
    try {
      auto path = companion_in(name, model, kind, lookup, callbacks);
      if (!path) continue;
      if (name != model.repository && lookup == Lookup::hub) {
        notify(callbacks,
               fmt::format("using the MTP drafter {} from {}", path->filename().string(), name));
      }
      return path;
    } catch (const std::runtime_error& error) {
      if (failure) continue;
      failure = fmt::format("cannot get the {} of {}: {}",
                            kind == Companion::mmproj ? "mmproj" : "drafter", name, error.what());
    }
  }
  if (failure) throw CompanionError(*failure);
  if (names.size() > 1 && lookup == Lookup::hub) {
    notify(callbacks, fmt::format("there is no MTP drafter in {}; the model works without one",
                                  fmt::join(names, ", ")));
  }
  return std::nullopt;
}

/// Each size of Gemma 4 has its own width, which is also that of its mmproj's output.
bool is_mmproj_of_width(const fs::path& path, std::int64_t width) {
  try {
    const auto shape = gguf::File(path).tensor("mm.input_projection.weight").shape;
    return shape.size() == 2 && shape.back() == width;
  } catch (const Error&) {
    return false;
  }
}

/// Returns the model itself if it holds its vision encoder, as Ollama's older blobs do, and
/// otherwise the mmproj in its folder.
std::optional<fs::path> local_mmproj(const fs::path& model) {
  const gguf::File file(model);
  if (file.find("gemma4.vision.block_count") && file.find_tensor("v.patch_embd.weight"))
    return model;

  const fs::path folder = fs::absolute(model).parent_path();
  FileNames names;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable))
    names.push_back(entry.path().filename());
  names = companion_files(names, Companion::mmproj, model.filename());
  const auto width = file.get<std::int64_t>("gemma4.embedding_length", 0);
  std::erase_if(names, [&](const auto& name) { return !is_mmproj_of_width(folder / name, width); });
  if (names.empty()) return std::nullopt;
  for (const std::string& name : names) {
    if (differ_only_in_precision(name, names.front())) continue;
    // They may belong to different fine-tunes, and a guess would change the answers silently.
    throw NoMmproj(fmt::format(": expected one mmproj for {} beside it, found {}",
                               model.filename().string(), fmt::join(names, ", ")));
  }
  return model.parent_path() / names.front();
}

}  // namespace

ModelFile get(const Reference& model, const Callbacks& callbacks) {
  return get_model(model, false, callbacks);
}

ModelFile update(const Reference& model, const Callbacks& callbacks) {
  ModelFile file = get_model(model, true, callbacks);
  const auto problem =
      selects_other_file(model) ? std::nullopt : problem_with(file.path, check_model);
  if (problem) notify(callbacks, fmt::format("carat cannot run this file: {}", *problem));
  return file;
}

std::optional<fs::path> get_companion(const ModelFile& model, Companion kind, Lookup lookup,
                                      const Callbacks& callbacks) {
  if (!model.repository.empty()) return published_companion(model, kind, lookup, callbacks);
  if (auto listed = ollama_companion(model, kind)) return listed;
  return kind == Companion::mmproj ? local_mmproj(model.path) : std::nullopt;
}

}  // namespace carat::hub
