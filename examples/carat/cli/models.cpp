#include "examples/carat/cli/models.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "carat/gguf.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

namespace fs = std::filesystem;

/// The sizes as Google's repositories spell them. A short name is the part before any dash.
constexpr std::array<std::string_view, 5> sizes = {"E2B", "E4B", "12B", "26B-A4B", "31B"};

hub::Reference published(std::string_view size) {
  return {fmt::format("google/gemma-4-{}-it-qat-q4_0-gguf", size), ""};
}

std::optional<hub::Reference> from_short_name(std::string_view name) {
  for (const std::string_view size : sizes) {
    if (lower_case(size.substr(0, size.find('-'))) == lower_case(name)) return published(size);
  }
  return std::nullopt;
}

/// The build tree has the same bin/ and share/ as an installation.
fs::path locate_bundled(std::string_view name) {
  const fs::path prefix = program_path().parent_path().parent_path();
  fs::path file = prefix / "share/carat" / name;
  if (!fs::exists(file)) throw Error(fmt::format("the bundled model {} is missing", file.string()));
  return file;
}

fs::path locate_drafter(const std::string& name) {
  std::error_code unreadable;
  if (fs::is_regular_file(name, unreadable)) return name;
  if (name == "demo") return locate_bundled("carat-demo-draft.gguf");
  if (const auto model = from_short_name(name)) return hub::get(*model).path;
  return name;
}

constexpr std::string_view projection = "mm.input_projection.weight";

/// Each size of Gemma 4 has its own width, which is also that of its mmproj's output.
bool is_mmproj_for(const fs::path& candidate, std::int64_t width) {
  try {
    const std::vector<std::int64_t> shape = gguf::File(candidate).tensor(projection).shape;
    return shape.size() == 2 && shape.back() == width;
  } catch (const Error&) {
    return false;
  }
}

std::vector<std::string> mmprojs_beside(const fs::path& model) {
  const fs::path folder = fs::absolute(model).parent_path();
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable))
    names.push_back(entry.path().filename());
  names = hub::companion_files(names, hub::Companion::mmproj, model.filename());
  if (names.empty()) return names;
  const auto width = gguf::File(model).get<std::int64_t>("gemma4.embedding_length", 0);
  std::erase_if(names, [&](const auto& name) { return !is_mmproj_for(folder / name, width); });
  return names;
}

/// As Ollama packs them.
bool is_own_mmproj(const fs::path& model) {
  const gguf::File file(model);
  return file.find("gemma4.vision.block_count") != nullptr &&
         file.find_tensor("v.patch_embd.weight") != nullptr;
}

fs::path local_mmproj(const fs::path& model) {
  if (is_own_mmproj(model)) return model;
  const std::vector<std::string> names = mmprojs_beside(model);
  if (names.size() == 1) return model.parent_path() / names.front();
  const std::string found = names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
  throw Error(
      fmt::format("images need --mmproj FILE: expected one mmproj for {} beside it, found {}",
                  model.filename().string(), found));
}

/// Room is kept for a companion that may come, so none is promised where none can.
bool may_find_mmproj(const hub::ModelFile& model, const Companions& companions) {
  return !companions.no_mmproj && (!model.repository.empty() || is_own_mmproj(model.path) ||
                                   mmprojs_beside(model.path).size() == 1);
}

template <typename Open>
auto open_model(Open open, const hub::ModelFile& model, const Companions& companions,
                const LoadOptions& base) {
  LoadOptions load = with_companions(base, companions);
  if (may_find_mmproj(model, companions))
    load.find_mmproj = [=] { return find_mmproj(model, companions); };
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

hub::Reference default_model() { return published("E2B"); }

std::optional<hub::Reference> find_repository(std::string_view text) {
  if (auto model = from_short_name(text)) return model;
  return hub::parse_reference(text);
}

hub::ModelFile find_model(const ModelChoice& choice) {
  if (!choice.name) return hub::get(choice.repository.value_or(default_model()));
  const std::string& name = *choice.name;
  std::error_code unreadable;
  if (fs::is_regular_file(name, unreadable)) return {name};
  if (name == "demo") return {locate_demo()};
  if (const auto model = from_short_name(name)) return hub::get(*model);
  if (!name.ends_with(".gguf") && !fs::exists(name, unreadable) && hub::parse_reference(name)) {
    throw Error(fmt::format("there is no file {}; for a Hugging Face repository, use -hf", name));
  }
  return {name};
}

fs::path locate_demo() { return locate_bundled("carat-demo.gguf"); }

LoadOptions with_companions(LoadOptions load, const Companions& companions) {
  if (companions.drafter && companions.draft != 0)
    load.drafter = locate_drafter(*companions.drafter);
  if (companions.mmproj) load.mmproj = *companions.mmproj;
  return load;
}

std::optional<fs::path> find_drafter(const hub::ModelFile& model) {
  if (model.repository.empty()) return std::nullopt;
  try {
    return hub::get_companion(model, hub::Companion::drafter,
                              model.is_fresh ? hub::Source::hub : hub::Source::cache);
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
  if (model.repository.empty()) return local_mmproj(model.path);
  const auto found =
      hub::get_companion(model, hub::Companion::mmproj, hub::Source::cache_or_hub, stop);
  if (!found)
    throw Error(fmt::format("images need --mmproj FILE, as {} has none", model.repository));
  return *found;
}

PrepareVision prepare_vision(const hub::ModelFile& model, const Companions& companions) {
  const bool can_see = companions.mmproj || may_find_mmproj(model, companions);
  return [=](const std::stop_token& stop) {
    find_mmproj(model, companions, stop);
    if (!can_see) throw Error("the model was loaded without its mmproj; start carat again");
  };
}

Model load_model(const hub::ModelFile& model, const Companions& companions,
                 const LoadOptions& load) {
  return open_model(Model::load, model, companions, load);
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
