#pragma once

#include <optional>
#include <string>
#include <vector>

#include "carat/scheduler.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Serves a model over OpenAI's and Anthropic's HTTP APIs until it gets SIGTERM or SIGINT.
struct ServeCommand {
  ModelChoice model;
  Companions companions;
  LoadOptions load;
  SchedulerOptions scheduler;
  ChatOptions defaults;  ///< for what a request leaves out
  int image_budget = Image::default_budget;
  std::string host = "127.0.0.1";
  int port = 8080;
  std::optional<std::string> api_key;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
  std::optional<std::string> alias;
  bool has_page = true;
};

void add_flags(CLI::App& app, ServeCommand& serve);
void run(const ServeCommand& command);

}  // namespace carat::cli
