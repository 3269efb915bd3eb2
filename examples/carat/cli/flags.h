// Helpers that define a flag of each kind, and the groups of flags that several commands share.
#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <map>

#include "carat/chat.h"
#include "carat/limits.h"
#include "examples/carat/cli/models.h"
#include "examples/carat/cli/strings.h"

namespace carat::cli {

inline constexpr int max_tokens = 1 << 24;
using limits::max_batch;
using limits::max_draft;
using limits::max_threads;
inline constexpr int max_streams = 1024;
inline constexpr std::string_view short_names = "e2b, e4b, 12b, 26b or 31b";

/// Parses a decimal number in a closed range. CLI11's own conversion takes "" for 0, "010" for 8,
/// and lets NaN through.
template <typename T>
T parse_number(const std::string& flag, const std::string& text, T least, T most) {
  const std::optional<T> value = to_number<T>(text);
  if (value && *value >= least && *value <= most) return *value;
  throw CLI::ValidationError(flag,
                             fmt::format("expected a {}number from {} to {}, found \"{}\"",
                                         std::is_integral_v<T> ? "whole " : "", least, most, text));
}

/// Parses a size such as "1450M" or "3.5G". The unit is required, since a bare 4 is ambiguous.
std::size_t parse_size(const std::string& flag, const std::string& text);

CLI::Option* add_value(CLI::App& app, const std::string& flag, const std::string& kind,
                       const std::function<void(const std::string&)>& take,
                       const std::string& help);

/// The target is a string or a path, optional or not.
template <typename Target>
CLI::Option* add_text(CLI::App& app, const std::string& flag, const std::string& kind,
                      Target& target, const std::string& help) {
  const auto take = [&target](const std::string& text) { target = text; };
  return add_value(app, flag, kind, take, help);
}

template <typename Target, typename T>
CLI::Option* add_number(CLI::App& app, const std::string& flag, Target& target, T least, T most,
                        const std::string& help) {
  const auto take = [=, &target](const std::string& text) {
    target = parse_number(flag, text, least, most);
  };
  return add_value(app, flag, std::is_integral_v<T> ? "N" : "X", take, help);
}

/// llama.cpp's -1, for "no limit" or "any", leaves the target unset.
template <typename T>
void add_number_or_none(CLI::App& app, const std::string& flag, std::optional<T>& target, T least,
                        T most, const std::string& help) {
  const auto take = [=, &target](const std::string& text) {
    if (text != "-1") target = parse_number(flag, text, least, most);
  };
  add_value(app, flag, "N", take, help);
}

template <typename T>
void add_choice(CLI::App& app, const std::string& flag, T& target,
                const std::map<std::string, T>& choices, const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  const auto take = [choices, &target](const std::string& name) { target = choices.at(name); };
  add_value(app, flag, "NAME", take, help)->check(CLI::IsMember(names));
}

void add_list(CLI::App& app, const std::string& flag, std::vector<int>& target, int least, int most,
              const std::string& help);
CLI::Option* add_repository(CLI::App& app, const std::string& flag,
                            std::optional<hub::Reference>& target, const std::string& help);

inline const char* name_of(CacheType type) { return type == CacheType::q8_0 ? "q8_0" : "f16"; }

void add_model_flags(CLI::App& app, ModelChoice& model);
void add_companion_flags(CLI::App& app, Companions& companions);
void add_image_budget_flag(CLI::App& app, int& budget);
void add_device_flags(CLI::App& app, LoadOptions& load);
void add_load_flags(CLI::App& app, LoadOptions& load);
void add_all_layers_flag(CLI::App& app, LoadOptions& load);
void add_answer_flags(CLI::App& app, ChatOptions& options);

}  // namespace carat::cli
