// Lets a command line that was written for llama.cpp run as it is pasted.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace carat::cli {

/// What must follow one of a command's own flags.
enum class FlagValue { none, number, text };

/// Returns nullopt if the command has no such flag.
using FindFlag = std::function<std::optional<FlagValue>(const std::string& flag)>;

/// Rewrites a command's arguments so that they hold only its own flags, and returns the flags that
/// were left out because they change nothing in carat. Throws UsageError for a flag that cannot be
/// honoured, under the name that was typed.
std::vector<std::string> translate_llama_flags(std::vector<std::string>& arguments,
                                               const FindFlag& find_flag);

}  // namespace carat::cli
