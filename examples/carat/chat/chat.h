#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "carat/chat.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/companions.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Holds a conversation at the terminal or, given a prompt, a file or piped input, answers once.
struct ChatCommand {
  ModelChoice model;
  Companions companions;
  LoadOptions load;
  ChatOptions chat;
  std::optional<std::string> prompt;
  std::optional<std::filesystem::path> file;  ///< follows `prompt`; "-" is standard input
  std::optional<std::string> schema;          ///< JSON, or the name of a file that holds it
  std::vector<std::string> images;            ///< files, for the first message
  int image_budget = Image::default_budget;
};

void add_flags(CLI::App& app, ChatCommand& chat);
void run(const ChatCommand& command);

}  // namespace carat::cli
