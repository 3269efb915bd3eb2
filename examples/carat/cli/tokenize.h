#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "examples/carat/cli/command.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Prints the token ids of `text`, of `file` or, with neither, of standard input.
struct TokenizeCommand {
  ModelChoice model;
  std::optional<std::string> text;
  std::optional<std::filesystem::path> file;
};

void add_flags(CLI::App& app, TokenizeCommand& tokenize);
void run(const TokenizeCommand& command);

}  // namespace carat::cli
