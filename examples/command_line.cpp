// Every flag of every command. They share a file because CLI11 is slow to compile.
#include "examples/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "examples/common/strings.h"
#include "examples/common/terminal.h"

namespace carat::cli {
namespace {

constexpr int max_tokens = 1 << 24;
constexpr int max_threads = 1024;
constexpr int max_streams = 1024;
constexpr std::string_view short_names = "e2b, e4b, 12b, 26b or 31b";

/// A decimal number in a closed range. CLI11's own conversion takes "" for 0, "010" for 8, and
/// lets NaN through.
template <typename T>
T parse_number(const std::string& flag, const std::string& text, T least, T most) {
  const std::optional<T> value = to_number<T>(text);
  if (value && *value >= least && *value <= most) return *value;
  throw CLI::ValidationError(flag,
                             fmt::format("expected a {}number from {} to {}, found \"{}\"",
                                         std::is_integral_v<T> ? "whole " : "", least, most, text));
}

/// Such as "1450M" or "3.5G". The unit is required, as a bare 4 could mean any of them.
std::size_t parse_size(const std::string& flag, const std::string& text) {
  constexpr double mebibyte = 1 << 20;
  const std::string size = lower_case(text);
  if (size.ends_with('m') || size.ends_with('g')) {
    const double amount = to_number<double>(size.substr(0, size.size() - 1)).value_or(0);
    const double mebibytes = size.ends_with('g') ? 1024 * amount : amount;
    if (mebibytes >= 1 && mebibytes < 1e9) return static_cast<std::size_t>(mebibytes * mebibyte);
  }
  throw CLI::ValidationError(
      flag, fmt::format("expected a size such as 1450M or 3.5G, found \"{}\"", text));
}

CLI::Option* add_value(CLI::App& app, const std::string& flag, const std::string& kind,
                       const std::function<void(const std::string&)>& take,
                       const std::string& help) {
  return app.add_option_function<std::string>(flag, take, help)->type_name(kind);
}

/// The target is a string or a path, optional or not.
template <typename Target>
CLI::Option* add_text(CLI::App& app, const std::string& flag, const std::string& kind,
                      Target& target, const std::string& help) {
  const auto take = [&target](const std::string& text) { target = text; };
  return add_value(app, flag, kind, take, help);
}

template <typename Target, typename T>
void add_number(CLI::App& app, const std::string& flag, Target& target, T least, T most,
                const std::string& help) {
  const auto take = [=, &target](const std::string& text) {
    target = parse_number(flag, text, least, most);
  };
  add_value(app, flag, std::is_integral_v<T> ? "N" : "X", take, help);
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

void add_list(CLI::App& app, const std::string& flag, std::vector<int>& target, int least, int most,
              const std::string& help) {
  const auto take = [=, &target](const std::vector<std::string>& items) {
    target.clear();
    for (const std::string& item : items) target.push_back(parse_number(flag, item, least, most));
  };
  const std::string described = fmt::format("{} (default {})", help, fmt::join(target, ","));
  app.add_option_function<std::vector<std::string>>(flag, take, described)
      ->delimiter(',')
      ->type_name("N");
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

CLI::Option* add_repository(CLI::App& app, const std::string& flag,
                            std::optional<hub::Reference>& target, const std::string& help) {
  const auto take = [=, &target](const std::string& text) {
    target = find_repository(text);
    if (target) return;
    throw CLI::ValidationError(
        flag, fmt::format("expected OWNER/NAME[:QUANT], {}, found \"{}\"", short_names, text));
  };
  return add_value(app, flag, "OWNER/NAME[:QUANT]", take, help);
}

void add_model_flags(CLI::App& app, ModelChoice& model) {
  auto* name = add_text(app, "-m,--model", "FILE", model.name,
                        fmt::format("A GGUF file, demo, {} (default e2b)", short_names));
  add_repository(app, "--hf-repo", model.repository, "Also -hf. A Hugging Face repository")
      ->excludes(name);
}

void add_device_flags(CLI::App& app, LoadOptions& load) {
  load.on_notice = notify;
  add_choice(app, "--device", load.device,
             {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}},
             "Where the model runs (default auto)");
  add_text(app, "--isa", "NAME", load.isa,
           "CPU kernels: auto (the default), avx512, avx-vnni, avx2, neon, portable");
  add_text(app, "--gpu-isa", "NAME", load.gpu_isa,
           "GPU kernels: auto (the default), resident, mma, dp4a");
  add_number_or_none(app, "--n-gpu-layers,--gpu-layers", load.gpu_layers, 0, max_tokens,
                     "Also -ngl. Layers to run on the GPU (default -1: what fits)");
  const auto take_vram = [&load](const std::string& text) {
    load.vram = parse_size("--vram", text);
  };
  add_value(app, "--vram", "SIZE", take_vram,
            "Most GPU memory to use, as 1450M or 3.5G (default: what is free)");
  add_number(app, "-c,--ctx-size", load.context, 0, max_tokens,
             "Tokens of context (default 0: the model's own, or what fits)");
}

void add_load_flags(CLI::App& app, LoadOptions& load) {
  add_device_flags(app, load);
  add_number(app, "-t,--threads", load.threads, 0, max_threads, "CPU threads (default 0: auto)");
  add_number(app, "-b,--batch-size", load.batch, 0, max_tokens,
             "Most tokens in one step (default 0: auto)");
}

void add_all_layers_flag(CLI::App& app, LoadOptions& load) {
  app.add_flag("--all-layers", load.all_layers,
               "Run every layer on every prompt token, as other engines do");
}

void add_sampling_flags(CLI::App& app, Sampling& sampling) {
  add_number(app, "--temp", sampling.temperature, 0.0F, 100.0F,
             "Temperature; 0 takes the best token (default: the file's, or 1)");
  add_number(app, "--top-k", sampling.top_k, 0, max_tokens,
             "Draw from the N best; 0 keeps all (default: the file's, or 64)");
  add_number(app, "--top-p", sampling.top_p, 0.0F, 1.0F,
             "Draw from the best that add up to X (default: the file's, or 0.95)");
  add_number(app, "--min-p", sampling.min_p, 0.0F, 1.0F,
             "Drop tokens under X times the best's probability (default: the file's, or 0)");
  add_number(app, "--repeat-penalty", sampling.repeat_penalty, 0.01F, 100.0F,
             "Divides a recent token's logit (default 1)");
  add_number(app, "--presence-penalty", sampling.presence_penalty, -100.0F, 100.0F,
             "Subtracted once from a recent token's logit (default 0)");
  add_number(app, "--frequency-penalty", sampling.frequency_penalty, -100.0F, 100.0F,
             "Subtracted for each recent occurrence (default 0)");
  add_number(app, "--repeat-last-n", sampling.penalty_window, 0, max_tokens,
             "How many tokens count as recent (default 64)");
  add_number_or_none(app, "-s,--seed", sampling.seed, std::uint64_t{0}, UINT64_MAX,
                     "Makes answers repeatable (default -1: random)");
}

void add_answer_flags(CLI::App& app, ChatOptions& options) {
  app.add_flag("--think", options.thinking, "Let the model think before it answers");
  add_number_or_none(app, "-n,--n-predict", options.max_tokens, 1, max_tokens,
                     "Most tokens in an answer, with its thoughts (default -1: no limit)");
  add_sampling_flags(app, options.sampling);
}

void add_flags(CLI::App& app, ChatCommand& chat) {
  add_model_flags(app, chat.model);
  add_text(app, "-p,--prompt", "TEXT", chat.prompt, "Answer this message and exit");
  add_text(app, "-f,--file", "FILE", chat.file, "Answer this file, after -p; - is standard input");
  add_text(app, "--system-prompt", "TEXT", chat.chat.system, "Also -sys. The system prompt");
  add_text(app, "-j,--json-schema", "SCHEMA", chat.schema,
           "Answer in JSON that satisfies this schema, or the one in this file");
  add_answer_flags(app, chat.chat);
  add_load_flags(app, chat.load);
}

void add_flags(CLI::App& app, ServeCommand& serve) {
  add_model_flags(app, serve.model);
  add_text(app, "--host", "ADDRESS", serve.host, "Where to listen (default 127.0.0.1)");
  add_number(app, "--port", serve.port, 0, 65535, "Default 8080; 0 takes any that is free");
  add_text(app, "--api-key", "KEY", serve.api_key, "Clients must send it (default: CARAT_API_KEY)");
  add_text(app, "-a,--alias", "NAME", serve.alias, "The model's name (default: the file's)");
  add_number(app, "--parallel", serve.scheduler.parallel, 0, max_streams,
             "Also -np. Most answers generated at once (default 0: auto)");
  add_number(app, "--queue", serve.scheduler.queue, 0, 1 << 20,
             "How many more may wait before the server answers 429 (default 256)");
  const auto take_cache = [&serve](const std::string& text) {
    serve.scheduler.cache = parse_size("--cache", text);
  };
  add_value(app, "--cache", "SIZE", take_cache,
            "Most memory for the KV cache, as 1450M or 3.5G (default: auto)");
  add_answer_flags(app, serve.defaults);
  add_load_flags(app, serve.load);
}

void add_flags(CLI::App& app, PullCommand& pull) {
  add_repository(app, "model", pull.repository,
                 fmt::format("A Hugging Face repository, {} (default e2b)", short_names));
}

void add_flags(CLI::App& app, InspectCommand& inspect) {
  add_model_flags(app, inspect.model);
  app.add_flag("--tensors", inspect.tensors, "List every tensor");
  add_load_flags(app, inspect.load);
}

void add_flags(CLI::App& app, BenchCommand& bench) {
  add_model_flags(app, bench.model);
  add_list(app, "-p,--n-prompt", bench.prompts, 0, max_tokens, "Prompt lengths");
  add_list(app, "-n,--n-gen", bench.generations, 0, max_tokens, "Generation lengths");
  add_list(app, "-d,--n-depth", bench.depths, 0, max_tokens, "Tokens in the cache beforehand");
  add_list(app, "--streams", bench.streams, 1, max_streams, "Sequences batched together");
  add_list(app, "--step", bench.steps, 1, max_tokens, "Tokens in each step of generation");
  app.add_flag("--top", bench.top, "Generate with the 64 best logits, as chat does, not all");
  add_number(app, "-r,--repetitions", bench.repetitions, 1, 10000, "Timed runs (default 5)");
  add_choice(app, "-o,--output", bench.format,
             {{"md", ReportFormat::markdown}, {"json", ReportFormat::json}}, "Format (default md)");
  add_all_layers_flag(app, bench.load);
  add_device_flags(app, bench.load);
  add_list(app, "-t,--threads", bench.threads, 0, max_threads, "CPU threads; 0 is auto");
  add_list(app, "-b,--batch-size", bench.batches, 0, max_tokens, "Most tokens a step; 0 is auto");
  app.parse_complete_callback([&bench] {
    if (std::ranges::max(bench.prompts) > 0 || std::ranges::max(bench.generations) > 0) return;
    throw CLI::ValidationError("with -p 0 and -n 0 there is nothing to time");
  });
}

void add_flags(CLI::App& app, LogitsCommand& logits) {
  add_model_flags(app, logits.model);
  add_text(app, "--ids", "FILE", logits.ids, "Token ids as decimal text")->required();
  add_text(app, "--out", "FILE", logits.out, "Gets a float32 row for each position")->required();
  add_number(app, "--step", logits.step, 1, max_tokens, "Tokens fed at a time (default all)");
  app.add_flag("--last", logits.last, "Write only the last row of each step");
  add_all_layers_flag(app, logits.load);
  add_load_flags(app, logits.load);
}

void add_flags(CLI::App& app, SynthCommand& synth) {
  add_text(app, "shape", "NAME", synth.twin.shape, "The model to imitate")
      ->check(CLI::IsMember(twin::shape_names()))
      ->required();
  add_text(app, "file", "FILE", synth.out, "The GGUF file to write")->required();
  add_text(app, "--types", "NAME", synth.twin.types,
           "Tensor types (default qat: Google's Q4_0 mix)")
      ->check(CLI::IsMember(twin::type_names()));
  add_number(app, "--seed", synth.twin.seed, std::uint64_t{0}, UINT64_MAX,
             "Chooses the weights (default 0)");
  app.add_flag("--force", synth.force, "Replace the file if it exists");
}

void add_flags(CLI::App& app, TokenizeCommand& tokenize) {
  add_model_flags(app, tokenize.model);
  auto* text = add_text(app, "-p,--prompt", "TEXT", tokenize.text, "The text");
  add_text(app, "-f,--file", "FILE", tokenize.file, "The text's file (default standard input)")
      ->excludes(text);
}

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
