// The program's commands. Each is a struct of settings, with an `add_flags` that binds flags to the
// struct's members and a `run` that carries the command out.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "carat/error.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace carat::cli {

/// Runs a command with the flags that were parsed for it.
using Command = std::function<void()>;

/// Adds a command's flags to `app`. The result is to be called after `app` has parsed them.
template <typename Settings>
Command define_command(CLI::App& app) {
  const auto settings = std::make_shared<Settings>();
  add_flags(app, *settings);
  return [settings] { run(*settings); };
}

// The commands whose settings are private to one source file.
Command define_chat(CLI::App& app);
Command define_inspect(CLI::App& app);
Command define_list(CLI::App& app);
Command define_logits(CLI::App& app);
Command define_pull(CLI::App& app);
Command define_remove(CLI::App& app);
Command define_tokenize(CLI::App& app);

/// The command line is wrong. The program exits with code 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Parses the arguments that follow the program's name. Throws UsageError.
Command parse_command_line(std::vector<std::string> arguments);

}  // namespace carat::cli
