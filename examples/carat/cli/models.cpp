#include "examples/carat/cli/models.h"

#include <fmt/format.h>

#include <memory>

#include "carat/gguf.h"
#include "engine/model/sizes.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"

namespace carat::cli {
namespace {

namespace fs = std::filesystem;

/// Resolves the value of -m or -md. A mistyped path must not be taken for a repository.
hub::ModelFile find_named(const std::string& name) {
  if (auto model = hub::find_unless_repository(name, show_progress())) return *model;
  throw Error(fmt::format("there is no file {}; for a Hugging Face repository, use -hf", name));
}

fs::path find_named_drafter(const std::string& name) {
  std::error_code unreadable;
  const bool is_demo = name == "demo" && !fs::is_regular_file(name, unreadable);
  return is_demo ? hub::find_bundled(hub::demo_drafter) : find_named(name).path;
}

bool may_find_mmproj(const hub::ModelFile& model, const Companions& companions) {
  return !companions.no_mmproj && hub::may_have_mmproj(model);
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
  load.context = context_for(model.path, load.context);
  if (may_find_mmproj(model, companions)) {
    load.find_mmproj = [=] {
      fs::path mmproj = find_mmproj(model, companions);
      watch_model_file(mmproj);
      return mmproj;
    };
  }
  if (companions.drafter || companions.draft == 0) return open(model.path, load);
  return hub::open_with_drafter(open, model, load, show_progress());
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
  if (choice.name) return find_named(*choice.name);
  return hub::get(choice.repository.value_or(default_model()), show_progress());
}

fs::path locate_demo() { return hub::find_bundled(hub::demo_model); }

LoadOptions with_companions(LoadOptions load, const Companions& companions) {
  if (companions.drafter && companions.draft != 0)
    load.drafter = find_named_drafter(*companions.drafter);
  if (companions.mmproj) load.mmproj = *companions.mmproj;
  return load;
}

fs::path find_mmproj(const hub::ModelFile& model, const Companions& companions,
                     const std::stop_token& stop) {
  if (companions.no_mmproj) throw Error("images and audio are turned off by --no-mmproj");
  if (companions.mmproj) return *companions.mmproj;
  try {
    return hub::find_mmproj(model, show_progress(stop));
  } catch (const hub::NoMmproj& error) {
    throw Error("images and audio need --mmproj FILE" + error.reason());
  }
}

void check_takes_audio(const hub::ModelFile& model) {
  carat::check_takes_audio(gguf::File(model.path).get("gemma4.embedding_length", 0));
}

PrepareMmproj prepare_mmproj(const hub::ModelFile& model, const Companions& companions) {
  const bool takes_media = companions.mmproj || may_find_mmproj(model, companions);
  return [=](MediaKind kind, const std::stop_token& stop) {
    if (kind == MediaKind::audio) check_takes_audio(model);
    find_mmproj(model, companions, stop);
    if (!takes_media) throw Error("the model was loaded without its mmproj; start carat again");
  };
}

int context_for(const fs::path& model, int asked) {
  if (asked == 0) return 0;
  const int limit = gguf::File(model).get("gemma4.context_length", asked);
  if (asked <= limit || limit <= 0) return asked;
  notify(fmt::format("using a context of {} tokens, the most that the model takes, not {}", limit,
                     asked));
  return limit;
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
