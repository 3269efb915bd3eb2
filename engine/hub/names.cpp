#include "engine/hub/names.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <span>

#include "engine/hub/text.h"
#include "engine/model/sizes.h"

namespace carat::hub {
namespace {

using Words = std::span<const char* const>;

/// If no quantisation is named, the first of these that there is wins. The fastest come first.
constexpr std::array preferred_quantisations = {"q4_0", "q4_k_m", "q4_k_xl", "q5_k_m",
                                                "q6_k", "q8_0",   "bf16",    "f16"};

/// A vision encoder is best as it was trained, whereas a drafter's errors only cost a little time.
constexpr std::array preferred_for_mmproj = {"bf16", "f16", "q8_0", "f32"};
constexpr std::array preferred_for_drafter = {"q4_0", "q8_0"};

/// Words that mark an MTP drafter, in a file's name or in its folder's.
constexpr std::array drafter_words = {"mtp", "assistant", "draft"};

/// Words that mark files that carat has no use for: other kinds of drafter, and calibration data.
constexpr std::array unused_words = {"dflash", "dspark", "eagle3", "imatrix.gguf"};

std::string googles_repository(const ModelSize& size) {
  return fmt::format("google/gemma-4-{}-it-qat-q4_0-gguf", size.name);
}

/// The hub's rule for an owner or a name. "--" is excluded as it is the cache's separator.
bool is_repository_part(std::string_view part) {
  const auto is_allowed = [](char c) {
    return is_alphanumeric(c) || c == '-' || c == '.' || c == '_';
  };
  return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, is_allowed) &&
         trim(part, "-.") == part && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

/// Whether the name stays inside its folder and has no C0 or C1 control character.
bool is_safe_file(const std::string& name) {
  for (const char32_t code : utf8::utf8to32(utf8::replace_invalid(name))) {
    if (code < 0x20 || (code >= 0x7f && code < 0xa0) || code == U'\\') return false;
  }
  const std::filesystem::path path(name);
  const auto is_plain = [](const auto& part) {
    return !part.empty() && part != "." && part != "..";
  };
  return !name.empty() && path.is_relative() && std::all_of(path.begin(), path.end(), is_plain);
}

/// Returns where `word` occurs in the file's path as a whole word, in any case. An underscore can
/// end it only if `underscore_ends` is set, so that Q4_K is not found in Q4_K_M.
std::size_t find_word(const std::string& file, const std::string& word, bool underscore_ends) {
  const std::string name = lower_case(file);
  for (auto at = name.find(word); at != std::string::npos; at = name.find(word, at + 1)) {
    const char after = name[at + word.size()];
    const bool ends = !is_alphanumeric(after) && (after != '_' || underscore_ends);
    if (ends && (at == 0 || !is_alphanumeric(name[at - 1]))) return at;
  }
  return std::string::npos;
}

bool has_quantisation(const std::string& file, const std::string& quantisation) {
  return find_word(file, quantisation, false) != std::string::npos;
}

bool has_word(const std::string& file, const std::string& word) {
  return find_word(file, word, true) != std::string::npos;
}

/// The parts of a name such as "stem-00002-of-00003.gguf".
struct Shard {
  std::string stem;
  std::uint64_t count;

  std::string name(std::uint64_t number) const {
    return fmt::format("{}-{:05}-of-{:05}.gguf", stem, number, count);
  }
};

std::optional<Shard> parse_shard(const std::string& file) {
  constexpr std::size_t suffix = std::string_view("-00002-of-00003.gguf").size();
  if (file.size() < suffix) return std::nullopt;
  const std::size_t at = file.size() - suffix;
  const std::uint64_t number = to_number<std::uint64_t>(file.substr(at + 1, 5)).value_or(0);
  Shard shard{file.substr(0, at), to_number<std::uint64_t>(file.substr(at + 10, 5)).value_or(0)};
  if (number == 0 || number > shard.count || shard.name(number) != file) return std::nullopt;
  return shard;
}

std::string first_shard_name(const std::string& file) {
  const std::optional<Shard> shard = parse_shard(file);
  return shard ? shard->name(1) : file;
}

enum class Role { model, drafter, mmproj, other };

Role role_of(const std::string& file) {
  const auto has_any = [&](Words words) {
    return std::ranges::any_of(words, [&](const char* word) { return has_word(file, word); });
  };
  const std::string name = lower_case(file);
  if (!name.ends_with(".gguf") || !is_safe_file(file) || has_any(unused_words)) return Role::other;
  if (name.find("mmproj") != std::string::npos) return Role::mmproj;
  return has_any(drafter_words) ? Role::drafter : Role::model;
}

/// Returns the first shard of each file of this role, the shortest name first.
FileNames files_of_role(const FileNames& files, Role role) {
  std::set<std::string> first_shards;
  for (const std::string& file : files) {
    if (role_of(file) == role) first_shards.insert(first_shard_name(file));
  }
  FileNames found(first_shards.begin(), first_shards.end());
  std::ranges::stable_sort(found, {}, [](const std::string& file) { return file.size(); });
  return found;
}

/// Returns the position of the file's quantisation in `preferred`, or the list's size.
std::size_t rank_in(Words preferred, const std::string& file) {
  const auto matches = [&](const char* word) { return has_quantisation(file, word); };
  return std::ranges::find_if(preferred, matches) - preferred.begin();
}

void sort_by_preference(FileNames& files, Words preferred) {
  std::ranges::stable_sort(files, {}, [&](const auto& file) { return rank_in(preferred, file); });
}

bool name_different_sizes(const std::string& a, const std::string& b) {
  const auto size_in = [](const std::string& file) {
    return std::ranges::find_if(published_sizes, [&](const ModelSize& size) {
      return has_word(file, std::string(size.short_name));
    });
  };
  return size_in(a) != size_in(b) && std::max(size_in(a), size_in(b)) != published_sizes.end();
}

}  // namespace

std::optional<Reference> parse_reference(std::string_view text) {
  for (const ModelSize& size : published_sizes) {
    if (size.short_name == lower_case(text)) return Reference{googles_repository(size), ""};
  }
  const std::string_view repository = text.substr(0, text.find(':'));
  const std::size_t slash = repository.find('/');
  if (slash == std::string_view::npos || !is_repository_part(repository.substr(0, slash)) ||
      !is_repository_part(repository.substr(slash + 1))) {
    return std::nullopt;
  }
  const std::string_view selector = text.substr(std::min(repository.size() + 1, text.size()));
  return Reference{std::string(repository), std::string(selector)};
}

std::string short_name(const std::string& repository) {
  for (const ModelSize& size : published_sizes) {
    if (googles_repository(size) == repository) return std::string(size.short_name);
  }
  return repository;
}

std::vector<std::string> companion_repositories(const std::string& repository, Companion kind) {
  for (const ModelSize& size : published_sizes) {
    if (kind != Companion::drafter || googles_repository(size) != repository) continue;
    // Google publishes its drafters only as safetensors. These two convert them to GGUF, and the
    // first pairs them with the same quantisation-aware weights that the short names have.
    return {repository, fmt::format("unsloth/gemma-4-{}-it-qat-GGUF", size.name),
            fmt::format("ggml-org/gemma-4-{}-it-GGUF", size.name)};
  }
  return {repository};
}

bool is_model_name(const std::string& file) { return role_of(file) == Role::model; }

FileNames shard_names(const std::string& file) {
  const std::optional<Shard> shard = parse_shard(file);
  if (!shard) return {file};
  FileNames names;
  for (std::uint64_t number = 1; number <= shard->count; ++number)
    names.push_back(shard->name(number));
  return names;
}

std::vector<std::filesystem::path> shard_paths(const std::filesystem::path& path) {
  const FileNames names = shard_names(path);
  return {names.begin(), names.end()};
}

FileNames model_files(const FileNames& files) {
  // A fine-tune may have a word such as "assistant" in all its names. Its header then decides.
  const FileNames models = files_of_role(files, Role::model);
  return models.empty() ? files_of_role(files, Role::drafter) : models;
}

FileNames matching_models(const FileNames& files, const std::string& selector) {
  if (is_safe_file(selector) && std::ranges::count(files, selector) > 0)
    return {first_shard_name(selector)};
  FileNames models = model_files(files);
  if (!selector.empty()) {
    std::erase_if(models,
                  [&](auto& file) { return !has_quantisation(file, lower_case(selector)); });
  } else if (models.size() > 1) {
    std::erase_if(models, [](const std::string& file) {
      return rank_in(preferred_quantisations, file) == preferred_quantisations.size();
    });
    sort_by_preference(models, preferred_quantisations);
  }
  return models;
}

FileNames companion_files(const FileNames& files, Companion kind, const std::string& model) {
  const bool is_mmproj = kind == Companion::mmproj;
  FileNames found = files_of_role(files, is_mmproj ? Role::mmproj : Role::drafter);
  // If the model is named like a drafter, so are its other quantisations, and only the "mtp-"
  // prefix of llama.cpp's converter tells a real drafter from them.
  const bool needs_prefix = !is_mmproj && role_of(model) == Role::drafter;
  std::erase_if(found, [&](const std::string& file) {
    const std::string name = std::filesystem::path(file).filename();
    return name == model || name_different_sizes(name, model) ||
           (needs_prefix && !lower_case(name).starts_with("mtp-"));
  });
  sort_by_preference(found, is_mmproj ? Words(preferred_for_mmproj) : Words(preferred_for_drafter));
  return found;
}

bool differ_only_in_precision(const std::string& a, const std::string& b) {
  const auto letters_but_precision = [](std::string name) {
    for (const std::string word : preferred_for_mmproj) {
      if (const auto at = find_word(name, word, false); at != std::string::npos)
        name.erase(at, word.size());
    }
    std::erase_if(name, [](char c) { return !is_alphanumeric(c); });
    return lower_case(name);
  };
  return letters_but_precision(a) == letters_but_precision(b);
}

}  // namespace carat::hub
