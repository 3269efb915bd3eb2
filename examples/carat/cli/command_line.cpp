#include "examples/carat/cli/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// Parsing stores the command in `chosen` if the arguments name it.
template <typename T>
void add_command(CLI::App& app, Command& chosen, const std::string& name, const std::string& help) {
  const auto command = std::make_shared<T>();
  CLI::App* flags = app.add_subcommand(name, help);
  add_flags(*flags, *command);
  flags->callback([command, &chosen] { chosen = *command; });
}

/// CLI11 would read llama.cpp's -hf as -h -f, so such flags are given their long names first.
void spell_out_flags(const CLI::App& command, std::vector<std::string>& arguments) {
  const std::map<std::string, std::string> long_names = {{"-hf", "--hf-repo"},
                                                         {"-md", "--model-draft"},
                                                         {"-ngl", "--n-gpu-layers"},
                                                         {"-np", "--parallel"},
                                                         {"-sys", "--system-prompt"}};
  for (std::size_t i = 1; i < arguments.size() && arguments[i] != "--"; ++i) {
    std::string& argument = arguments[i];
    if (long_names.contains(argument)) argument = long_names.at(argument);
    const CLI::Option* flag = command.get_option_no_throw(argument);
    const bool takes_value = flag != nullptr && flag->get_items_expected_min() > 0;
    if (argument.starts_with('-') && takes_value) ++i;
  }
}

const CLI::App& command_named(const CLI::App& app, const std::string& name) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == name) return *command;
    names.push_back(command->get_name());
  }
  const std::string found = name.empty() ? "none" : fmt::format("\"{}\"", name);
  throw UsageError(fmt::format("expected a command ({}), found {}; see carat --help",
                               fmt::join(names, ", "), found));
}

}  // namespace

void run(const PrintCommand& command) { write(stdout, command.text); }

Command parse_command_line(std::vector<std::string> arguments) {
  Command chosen;
  CLI::App app("Runs Gemma 4 from GGUF files, on a CPU or an NVIDIA GPU.", "carat");
  app.set_version_flag("--version", "carat " CARAT_VERSION);
  app.require_subcommand(1);
  add_command<ChatCommand>(app, chosen, "chat", "Talk with a model, or get one answer");
  add_command<ServeCommand>(app, chosen, "serve", "Answer OpenAI's HTTP API");
  add_command<PullCommand>(app, chosen, "pull", "Download or update a model and print its path");
  add_command<InspectCommand>(app, chosen, "inspect", "Show a file's contents and memory plan");
  add_command<BenchCommand>(app, chosen, "bench", "Measure tokens a second");
  add_command<KernelsCommand>(app, chosen, "kernels", "Check and time the kernels on their own");
  add_command<SynthCommand>(app, chosen, "synth", "Write a model with random weights");
  add_command<TokenizeCommand>(app, chosen, "tokenize", "Print the token ids of a text");
  add_command<LogitsCommand>(app, chosen, "logits", "Write the logits for given token ids");

  const std::string name = arguments.empty() ? "" : arguments.front();
  if (name == "-h" || name == "--help") return PrintCommand{app.help()};
  if (name == "--version") return PrintCommand{app.version() + "\n"};
  spell_out_flags(command_named(app, name), arguments);
  std::ranges::reverse(arguments);  // CLI11 takes them from the back
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see carat {} --help", error.what(), name));
  }
  return chosen;
}

}  // namespace carat::cli
