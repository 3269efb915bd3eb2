// From a name to a loaded model: what carat/hub.h declares, and the steps that the program shares.
#include <fmt/format.h>

#include "engine/hub/hub.h"

namespace carat::hub {

namespace fs = std::filesystem;

fs::path find_bundled(std::string_view file, const fs::path& folder) {
  std::error_code unreadable;
  if (!folder.empty() && fs::exists(folder / file, unreadable)) return folder / file;
  // This code is in a program in bin/, in a library in lib/ or lib/ARCH/, or in a Python package.
  fs::path prefix = module_path();
  for (int level = 0; level < 3; ++level) {
    prefix = prefix.parent_path();
    if (fs::path path = prefix / "share/carat" / file; fs::exists(path, unreadable)) return path;
  }
  if (fs::path path = fs::path(CARAT_INSTALL_PREFIX) / "share/carat" / file;
      fs::exists(path, unreadable))
    return path;
  throw Error(fmt::format("the bundled model {} is missing: no share/carat near {} holds it", file,
                          module_path().string()));
}

std::optional<ModelFile> find_unless_repository(std::string_view name, const Callbacks& callbacks,
                                                const fs::path& demo_folder) {
  std::error_code unreadable;
  if (fs::is_regular_file(name, unreadable)) return ModelFile{name};
  if (name == "demo") return ModelFile{find_bundled(demo_model, demo_folder)};
  const std::optional<Reference> reference = parse_reference(name);
  const bool is_short_name = name.find('/') == std::string_view::npos;
  if (reference && is_short_name) return get(*reference, callbacks);
  const bool has_selector = reference && !reference->selector.empty();
  if ((name.ends_with(".gguf") && !has_selector) || fs::exists(name, unreadable))
    return ModelFile{name};
  if (auto model = find_in_ollama(name, callbacks)) return model;
  if (reference) return std::nullopt;
  if (name.find(':') != std::string_view::npos)
    throw Error(fmt::format("there is no file or Ollama model {}; see `carat list`", name));
  return ModelFile{name};
}

ModelFile find(std::string_view name, const Callbacks& callbacks, const fs::path& demo_folder) {
  const std::optional<ModelFile> model = find_unless_repository(name, callbacks, demo_folder);
  if (!model) return get(parse_reference(name).value(), callbacks);
  if (std::error_code cause; !fs::exists(fs::status(model->path, cause)))
    throw Error(fmt::format("cannot open {}: {}", name, cause.message()));
  return *model;
}

std::optional<fs::path> find_drafter(const ModelFile& model, const Callbacks& callbacks) {
  try {
    return get_companion(model, Companion::drafter, model.is_fresh ? Lookup::hub : Lookup::cache,
                         callbacks);
  } catch (const Error& error) {
    if (callbacks.stop.stop_requested()) throw;
    notify(callbacks, fmt::format("{}; the model works without it, and `carat pull` tries again",
                                  error.what()));
    return std::nullopt;
  }
}

fs::path find_mmproj(const ModelFile& model, const Callbacks& callbacks) {
  if (auto found = get_companion(model, Companion::mmproj, Lookup::cache_then_hub, callbacks))
    return *found;
  const std::string& source = model.repository.empty() ? model.ollama_name : model.repository;
  if (!source.empty()) throw NoMmproj(fmt::format(", as {} has none", source));
  throw NoMmproj(fmt::format(": expected one mmproj for {} beside it, found none",
                             model.path.filename().string()));
}

bool may_have_mmproj(const ModelFile& model) {
  try {
    return !model.repository.empty() ||
           get_companion(model, Companion::mmproj, Lookup::cache).has_value();
  } catch (const Error&) {
    return false;  // `find_mmproj` gives the reason
  }
}

Model load(std::string_view name, const LoadOptions& options, const Callbacks& callbacks,
           const fs::path& demo_folder) {
  // Whichever of the two receivers the caller has set gets every notice.
  LoadOptions completed = options;
  Callbacks hub = callbacks;
  if (!completed.on_notice) completed.on_notice = callbacks.on_notice;
  if (!hub.on_notice) hub.on_notice = options.on_notice;

  const ModelFile model = find(name, hub, demo_folder);
  if (options.mmproj.empty() && !options.find_mmproj && may_have_mmproj(model)) {
    // The stop token is for this call. A std::jthread's, for one, is stopped when the thread ends.
    const Callbacks later = {hub.on_notice, hub.on_progress};
    completed.find_mmproj = [=] { return find_mmproj(model, later); };
  }
  if (!options.drafter.empty()) return Model::load(model.path, completed);
  return open_with_drafter(Model::load, model, completed, hub);
}

}  // namespace carat::hub
