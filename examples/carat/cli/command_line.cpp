#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/kernels/kernels.h"
#include "examples/carat/check/check.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/llama_flags.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/server/serve.h"
#include "examples/carat/synth/synth.h"

namespace carat::cli {
namespace {

struct CommandEntry {
  const char* name;
  const char* help;
  Command (*define)(CLI::App&);
};

constexpr CommandEntry commands[] = {
    {"chat", "Talk with a model, or get one answer", define_chat},
    {"serve", "Serve a model over OpenAI's and Anthropic's HTTP APIs",
     define_command<ServeCommand>},
    {"pull", "Download or update a model and print its path", define_pull},
    {"list", "List the models in the Hugging Face cache and in Ollama's store", define_list},
    {"rm", "Remove a model from the Hugging Face cache", define_remove},
    {"inspect", "Show a GGUF file's metadata, tensors and memory plan", define_inspect},
    {"check", "Check that this machine computes a model correctly", define_command<CheckCommand>},
    {"perplexity", "Measure how well a model predicts a text", define_command<PerplexityCommand>},
    {"bench", "Measure prefill and decode in tokens a second", define_command<BenchCommand>},
    {"kernels", "Check and time the kernels on their own", define_command<KernelsCommand>},
    {"synth", "Write a synthetic model with random weights", define_command<SynthCommand>},
    {"tokenize", "Print the token ids of a text", define_tokenize},
    {"logits", "Write the logits for given token ids", define_logits},
};

Command print_command(const std::string& text) {
  return [text] { write(stdout, text); };
}

/// A repeated flag takes its last value, unless it collects a list.
void let_flags_repeat(CLI::App& command) {
  for (CLI::Option* flag : command.get_options()) {
    const bool is_single = flag->get_multi_option_policy() == CLI::MultiOptionPolicy::Throw &&
                           flag->get_items_expected_max() == 1;
    if (is_single && flag->nonpositional()) flag->take_last();
  }
}

std::optional<FlagValue> find_flag(const CLI::App& command, const std::string& name) {
  const CLI::Option* flag = command.get_option_no_throw(name);
  if (flag == nullptr) return std::nullopt;
  if (flag->get_items_expected_min() == 0) return FlagValue::none;
  const std::string kind = flag->get_type_name();
  return kind == "N" || kind == "X" ? FlagValue::number : FlagValue::text;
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

Command parse_command_line(std::vector<std::string> arguments) {
  Command chosen;
  CLI::App app("Runs Gemma 4 from GGUF files, on a CPU or an NVIDIA GPU.", "carat");
  app.set_version_flag("--version", "carat " CARAT_VERSION);
  app.require_subcommand(1);
  for (const CommandEntry& entry : commands) {
    CLI::App& flags = *app.add_subcommand(entry.name, entry.help);
    flags.callback([&chosen, command = entry.define(flags)] { chosen = command; });
    let_flags_repeat(flags);
  }

  const std::string name = arguments.empty() ? "" : arguments.front();
  if (name == "-h" || name == "--help") return print_command(app.help());
  if (name == "--version") return print_command(app.version() + "\n");
  const CLI::App& command = command_named(app, name);
  const auto bad_usage = [&](const std::exception& error) {
    return UsageError(fmt::format("{}; see carat {} --help", error.what(), name));
  };
  std::vector<std::string> passed_over;
  try {
    passed_over = translate_llama_flags(arguments, std::bind_front(find_flag, std::cref(command)));
    std::ranges::reverse(arguments);  // CLI11 takes them from the back
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return print_command(app.help());
  } catch (const CLI::ParseError& error) {
    throw bad_usage(error);
  } catch (const UsageError& error) {
    throw bad_usage(error);
  }
  if (!passed_over.empty())
    notify(fmt::format("these flags change nothing here: {}", fmt::join(passed_over, " ")));
  return chosen;
}

}  // namespace carat::cli
