#include "examples/carat/cli/models.h"

#include <fmt/format.h>

#include <memory>

#include "examples/carat/cli/files.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"

namespace carat::cli {
namespace {

namespace fs = std::filesystem;

/// The build tree has the same bin/ and share/ as an installation.
fs::path locate_bundled(std::string_view name) {
  const fs::path prefix = program_path().parent_path().parent_path();
  fs::path file = prefix / "share/carat" / name;
  if (!fs::exists(file)) throw Error(fmt::format("the bundled model {} is missing", file.string()));
  return file;
}

/// Resolves the value of -m or -md. A file wins over any other meaning of its name.
hub::ModelFile find_named(const std::string& name, std::string_view demo) {
  std::error_code unreadable;
  if (fs::is_regular_file(name, unreadable)) return {name};
  if (name == "demo") return {locate_bundled(demo)};
  const std::optional<hub::Reference> reference = hub::parse_reference(name);
  const bool is_short_name = name.find('/') == std::string::npos;
  if (reference && is_short_name) return hub::get(*reference, show_progress());
  if (name.ends_with(".gguf") || fs::exists(name, unreadable)) return {name};
  if (auto model = hub::find_in_ollama(name, show_progress())) return *model;
  if (reference)
    throw Error(fmt::format("there is no file {}; for a Hugging Face repository, use -hf", name));
  if (name.find(':') != std::string::npos)
    throw Error(fmt::format("there is no file or Ollama model {}; see `carat list`", name));
  return {name};
}

/// The memory plan keeps room for an mmproj that may come later, so this must not promise too much.
bool may_find_mmproj(const hub::ModelFile& model, const Companions& companions) {
  if (companions.no_mmproj) return false;
  try {
    return !model.repository.empty() ||
           hub::get_companion(model, hub::Companion::mmproj, hub::Lookup::cache).has_value();
  } catch (const Error&) {
    return false;  // `find_mmproj` gives the reason if an image comes
  }
}

Model load_and_watch(const fs::path& path, const LoadOptions& options) {
  for (const fs::path& shard : hub::shard_paths(path)) watch_model_file(shard);
  Model model = Model::load(path, options);
  // These come after the load, since a drafter that does not work is left out.
  for (const fs::path& shard : hub::shard_paths(options.drafter)) watch_model_file(shard);
  watch_model_file(options.mmproj);
  return model;
}

template <typename Open>
auto open_model(Open open, const hub::ModelFile& model, const Companions& companions,
                const LoadOptions& base) {
  LoadOptions load = with_companions(base, companions);
  if (may_find_mmproj(model, companions)) {
    load.find_mmproj = [=] {
      fs::path mmproj = find_mmproj(model, companions);
      watch_model_file(mmproj);
      return mmproj;
    };
  }
  const auto drafter =
      companions.drafter || companions.draft == 0 ? std::nullopt : find_drafter(model);
  if (!drafter) return open(model.path, load);
  try {
    LoadOptions drafted = load;
    drafted.drafter = *drafter;
    return open(model.path, drafted);
  } catch (const Error& error) {
    auto result = open(model.path, load);  // which throws if the drafter was not to blame
    notify(fmt::format("going on without the drafter: {}", error.what()));
    return result;
  }
}

}  // namespace

hub::Reference default_model() { return hub::parse_reference("e2b").value(); }

hub::Callbacks show_progress(const std::stop_token& stop) {
  struct Display {
    std::optional<ProgressBar> bar;
    hub::Stage stage = hub::Stage::downloading;
  };
  const auto display = std::make_shared<Display>();
  const auto on_notice = [display](std::string_view message) {
    display->bar.reset();
    notify(message);
  };
  const auto on_progress = [display](hub::Stage stage, std::uint64_t done, std::uint64_t total) {
    if (!display->bar || display->stage != stage) {
      display->bar.emplace(stage == hub::Stage::downloading ? "Downloading" : "Verifying",
                           ProgressBar::Unit::bytes);
      display->stage = stage;
    }
    display->bar->update(done, total);
  };
  return {on_notice, on_progress, stop};
}

hub::ModelFile find_model(const ModelChoice& choice) {
  if (choice.name) return find_named(*choice.name, "carat-demo.gguf");
  return hub::get(choice.repository.value_or(default_model()), show_progress());
}

fs::path locate_demo() { return locate_bundled("carat-demo.gguf"); }

LoadOptions with_companions(LoadOptions load, const Companions& companions) {
  if (companions.drafter && companions.draft != 0)
    load.drafter = find_named(*companions.drafter, "carat-demo-draft.gguf").path;
  if (companions.mmproj) load.mmproj = *companions.mmproj;
  return load;
}

std::optional<fs::path> find_drafter(const hub::ModelFile& model) {
  try {
    return hub::get_companion(model, hub::Companion::drafter,
                              model.is_fresh ? hub::Lookup::hub : hub::Lookup::cache,
                              show_progress());
  } catch (const Error& error) {
    notify(
        fmt::format("{}; the model works without it, and `carat pull` tries again", error.what()));
    return std::nullopt;
  }
}

fs::path find_mmproj(const hub::ModelFile& model, const Companions& companions,
                     const std::stop_token& stop) {
  if (companions.no_mmproj) throw Error("images are turned off by --no-mmproj");
  if (companions.mmproj) return *companions.mmproj;
  const auto found = hub::get_companion(model, hub::Companion::mmproj, hub::Lookup::cache_then_hub,
                                        show_progress(stop));
  if (found) return *found;
  const std::string& source = model.repository.empty() ? model.ollama_name : model.repository;
  if (!source.empty())
    throw Error(fmt::format("images need --mmproj FILE, as {} has none", source));
  throw Error(
      fmt::format("images need --mmproj FILE: expected one mmproj for {} beside it, found none",
                  model.path.filename().string()));
}

PrepareVision prepare_vision(const hub::ModelFile& model, const Companions& companions) {
  const bool takes_images = companions.mmproj || may_find_mmproj(model, companions);
  return [=](const std::stop_token& stop) {
    find_mmproj(model, companions, stop);
    if (!takes_images) throw Error("the model was loaded without its mmproj; start carat again");
  };
}

Model load_model(const hub::ModelFile& model, const Companions& companions,
                 const LoadOptions& load) {
  return open_model(load_and_watch, model, companions, load);
}

ModelInfo plan_model(const hub::ModelFile& model, const Companions& companions,
                     const LoadOptions& load) {
  return open_model(Model::plan, model, companions, load);
}

void ban_end_tokens(const Tokenizer& tokenizer, Sampling& sampling) {
  constexpr float banned = -100;
  for (const Token end : tokenizer.end_tokens()) sampling.logit_bias.push_back({end, banned});
}

}  // namespace carat::cli
