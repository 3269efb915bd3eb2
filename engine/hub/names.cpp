#include "engine/hub/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <span>

#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::hub {
namespace {

/// With no quantisation named, the first of these that a repository has: the fastest to run first.
constexpr std::array preferred_quantisations = {"q4_0", "q4_k_m", "q4_k_xl", "q5_k_m",
                                                "q6_k", "q8_0",   "bf16",    "f16"};

/// GGUF files that accompany a model: image encoders, drafters and calibration data.
constexpr std::array companion_marks = {"mmproj", "mtp-", "dflash-", "imatrix."};

/// An image encoder is taken as it was trained. A drafter's errors cost only a little time.
constexpr std::array preferred_for_mmproj = {"bf16", "f16", "q8_0"};
constexpr std::array preferred_for_drafter = {"q4_0", "q8_0"};

constexpr std::array size_words = {"e2b", "e4b", "12b", "26b", "31b"};

/// The hub's rule for an owner or a name. "--" is the cache's separator.
bool is_repository_part(std::string_view part) {
  const auto is_allowed = [](char c) {
    return cli::is_alphanumeric(c) || cli::is_one_of(c, "-._");
  };
  return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, is_allowed) &&
         cli::trim(part, "-.") == part && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool is_safe_file(const std::string& name) {
  const std::filesystem::path path(name);
  const auto is_plain = [](const auto& part) {
    return !part.empty() && part != "." && part != "..";
  };
  return !name.empty() && path.is_relative() && std::all_of(path.begin(), path.end(), is_plain) &&
         name.find('\\') == std::string::npos && cli::printable_line(name) == name;
}

/// A name such as "stem-00002-of-00003.gguf".
struct Shard {
  std::string stem;
  int number;
  int count;

  std::string sibling(int other) const {
    return fmt::format("{}-{:05}-of-{:05}.gguf", stem, other, count);
  }
};

std::optional<Shard> as_shard(const std::string& name) {
  constexpr std::size_t suffix = std::string_view("-00002-of-00003.gguf").size();
  if (name.size() < suffix) return std::nullopt;
  const std::size_t at = name.size() - suffix;
  Shard shard{name.substr(0, at), cli::to_number<int>(name.substr(at + 1, 5)).value_or(0),
              cli::to_number<int>(name.substr(at + 10, 5)).value_or(0)};
  if (shard.sibling(shard.number) != name) return std::nullopt;
  return shard;
}

std::string base_name(const std::string& file) {
  return cli::lower_case(std::filesystem::path(file).filename().string());
}

bool is_model(const std::string& file) {
  const std::string name = base_name(file);
  const auto has = [&](const char* mark) { return name.find(mark) != std::string::npos; };
  const auto shard = as_shard(file);
  return name.ends_with(".gguf") && std::ranges::none_of(companion_marks, has) &&
         (!shard || shard->number == 1) && is_safe_file(file);
}

/// Matches whole words, so that F16 is not found in BF16, nor Q4_K in Q4_K_M.
bool has_word(const std::string& file, const std::string& word) {
  const std::string name = "/" + cli::lower_case(file);
  for (auto at = name.find(word, 1); at != std::string::npos; at = name.find(word, at + 1)) {
    const char after = name[at + word.size()];
    if (!cli::is_alphanumeric(name[at - 1]) && cli::is_one_of(after, "-./")) return true;
  }
  return false;
}

bool name_different_sizes(const std::string& a, const std::string& b) {
  const auto size_of = [](const std::string& file) {
    return std::ranges::find_if(size_words, [&](const char* size) { return has_word(file, size); });
  };
  return size_of(a) != size_of(b) && std::max(size_of(a), size_of(b)) != size_words.end();
}

bool is_shorter(const std::string& a, const std::string& b) {
  return a.size() != b.size() ? a.size() < b.size() : a < b;
}

std::optional<std::string> find_quantisation(const std::vector<std::string>& models,
                                             const std::string& quantisation) {
  for (const std::string& model : models) {
    if (has_word(model, quantisation)) return model;
  }
  return std::nullopt;
}

std::optional<std::string> select_file(const std::vector<std::string>& files,
                                       const std::string& selector) {
  if (is_safe_file(selector) && std::ranges::count(files, selector) > 0) return selector;
  const std::vector<std::string> models = model_files(files);
  if (!selector.empty()) return find_quantisation(models, cli::lower_case(selector));
  for (const char* quantisation : preferred_quantisations) {
    if (auto model = find_quantisation(models, quantisation)) return model;
  }
  if (models.size() == 1) return models.front();
  return std::nullopt;
}

}  // namespace

std::optional<Reference> parse_reference(std::string_view text) {
  const std::string_view repository = text.substr(0, text.find(':'));
  const std::size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_repository_part(repository.substr(0, slash)) ||
      !is_repository_part(repository.substr(slash + 1))) {
    return std::nullopt;
  }
  const std::string_view selector = text.substr(std::min(repository.size() + 1, text.size()));
  return Reference{std::string(repository), std::string(selector)};
}

bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && cli::trim(text, "0123456789abcdef").empty();
}

std::vector<std::string> select_files(const std::vector<std::string>& files,
                                      const std::string& selector) {
  const auto file = select_file(files, selector);
  if (!file) return {};
  const auto shard = as_shard(*file);
  if (!shard) return {*file};

  const std::set<std::string_view> present(files.begin(), files.end());
  std::vector<std::string> shards;
  for (int number = 1; number <= shard->count; ++number) {
    if (!present.contains(shards.emplace_back(shard->sibling(number)))) return {};
  }
  return shards;
}

std::vector<std::string> companion_files(const std::vector<std::string>& files, Companion kind,
                                         const std::string& model) {
  const bool is_mmproj = kind == Companion::mmproj;
  std::vector<std::string> found;
  std::ranges::copy_if(files, std::back_inserter(found), [&](const std::string& file) {
    const std::string name = base_name(file);
    return name.ends_with(".gguf") && is_safe_file(file) && !name_different_sizes(name, model) &&
           (is_mmproj ? name.find("mmproj") != std::string::npos : name.starts_with("mtp-"));
  });
  using Words = std::span<const char* const>;
  const Words preferred = is_mmproj ? Words(preferred_for_mmproj) : Words(preferred_for_drafter);
  std::ranges::sort(found, is_shorter);
  std::ranges::stable_sort(found, {}, [&](const std::string& file) {
    return std::ranges::find_if(preferred, [&](const char* type) { return has_word(file, type); });
  });
  return found;
}

std::vector<std::string> model_files(const std::vector<std::string>& files) {
  std::vector<std::string> models;
  std::ranges::copy_if(files, std::back_inserter(models), is_model);
  std::ranges::sort(models, is_shorter);
  return models;
}

}  // namespace carat::hub
