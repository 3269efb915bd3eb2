#include "examples/carat/cli/models.h"

#include <fmt/format.h>

#include <array>

#include "carat/error.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/strings.h"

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

fs::path locate_drafter(const std::string& name) {
  std::error_code unreadable;
  if (fs::is_regular_file(name, unreadable)) return name;
  if (name == "demo") return locate_bundled("carat-demo-draft.gguf");
  if (const auto model = from_short_name(name)) return hub::get(*model).path;
  return name;
}

}  // namespace carat::cli
