// The two commands that measure accuracy.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "carat/model.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Compares each device and kernel family with a plain reference, on the user's own file.
struct CheckCommand {
  ModelChoice model;
  LoadOptions load;
  std::optional<std::filesystem::path> text;
  bool json = false;
};

void add_flags(CLI::App& app, CheckCommand& command);
void run(const CheckCommand& command);

/// Measures perplexity as llama-perplexity does, and optionally the divergence from another file.
struct PerplexityCommand {
  ModelChoice model;
  LoadOptions load;
  std::filesystem::path text;
  std::optional<int> chunks;
  std::optional<std::string> against;
};

void add_flags(CLI::App& app, PerplexityCommand& command);
void run(const PerplexityCommand& command);

/// Returns BOS and the tokens of a text file, less a final newline. Throws Error, naming `purpose`,
/// if that makes fewer than `least` tokens.
std::vector<Token> read_tokens(const Tokenizer& tokenizer, const std::filesystem::path& path,
                               int least, std::string_view purpose);

}  // namespace carat::cli
