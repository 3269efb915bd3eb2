#include "examples/carat/check/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "carat/kernels.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/bench/table.h"
#include "examples/carat/check/checker.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// A chat of exactly `length` tokens. An instruction-tuned model behaves typically only in its chat
/// format. The question is padded with a log, so that the answer lies across the window's edge.
std::vector<Token> built_in_chat(const Tokenizer& tokenizer, int length) {
  constexpr std::size_t most_answer_tokens = 96;
  std::vector<Token> answer = tokenizer.encode(
      "model\nThe readings rise and fall about twice a day, which is what the Moon's pull would "
      "lead us to expect. Water piles up on the side of the Earth that faces it, and also on the "
      "far side, so a harbour passes through two bulges as the planet turns. A few entries look "
      "too high. Strong wind from the sea, or low air pressure during a storm, could explain "
      "those. Before you take a boat over the bar, compare them with the printed table, and allow "
      "at least half a metre under the keel.");
  answer.resize(std::min(answer.size(), most_answer_tokens));

  std::string question =
      "user\nMy uncle kept a log of the tide in our harbour for many years, and I have typed out "
      "one page of it below. I would like to sail there next summer, but I know little about the "
      "sea. Please tell me in plain words what the numbers show, and whether anything in them "
      "should worry me.\n";
  for (int hour = 0; hour < length / 4; ++hour)
    question += fmt::format("At hour {} the water stood at {} cm.\n", hour, 90 + hour * hour % 331);

  const auto marker = [&](std::string_view name) {
    return tokenizer.find(name).value_or(tokenizer.bos());
  };
  std::vector<Token> tokens = tokenizer.encode(question);
  tokens.insert(tokens.begin(), {tokenizer.bos(), marker("<|turn>")});
  answer.insert(answer.begin(), {marker("<turn|>"), marker("\n"), marker("<|turn>")});
  tokens.resize(length - answer.size());
  tokens.insert(tokens.end(), answer.begin(), answer.end());
  return tokens;
}

/// Each family of GPU kernels and each CPU instruction set that is present and that the flags
/// allow.
std::vector<LoadOptions> kernel_families(const std::filesystem::path& path,
                                         const LoadOptions& asked) {
  const auto unless_named = [](const std::string& name, const std::vector<std::string>& all) {
    return name == "auto" ? all : std::vector{name};
  };
  std::vector<LoadOptions> families;
  // Planning checks the file and the flags, and says so if the GPU cannot be used.
  if (Model::plan(path, asked).device == Device::cuda) {
    for (const std::string& name : unless_named(asked.gpu_isa, kernels::gpu_instruction_sets())) {
      families.push_back(asked);
      families.back().device = Device::cuda;
      families.back().gpu_isa = name;
    }
  }
  if (asked.device != Device::cuda || families.empty()) {
    for (const std::string& name : unless_named(asked.isa, kernels::cpu_instruction_sets())) {
      families.push_back(asked);
      families.back().device = Device::cpu;
      families.back().isa = name;
    }
  }
  for (LoadOptions& family : families) family.on_notice = {};
  return families;
}

Report logits_report(const check::Outcome& outcome) {
  return {{"positions", outcome.positions},
          {"kl", outcome.kl},
          {"top1", outcome.top1},
          {"logit_error", outcome.logit_error}};
}

Report phase_report(const check::Outcome& outcome) {
  Report report = logits_report(outcome);
  report["logit_limit"] = outcome.logit_limit;
  report["first_departure"] = or_null(outcome.first_departure());
  report["failure"] = outcome.failure.empty() ? Report() : Report(outcome.failure);
  report["passed"] = outcome.passed();
  for (const check::LayerError& layer : outcome.layers) {
    report["layers"].push_back({{"error", layer.error},
                                {"limit", layer.limit},
                                {"position", layer.position},
                                {"extra_window", layer.extra_window}});
  }
  return report;
}

std::map<std::string, int> count_tensor_types(const std::filesystem::path& path) {
  const gguf::File file(path);
  std::map<std::string, int> counts;
  for (const gguf::Tensor& tensor : file.tensors())
    ++counts[std::string(gguf::type_info(tensor.type).name)];
  return counts;
}

struct CheckedFamily {
  check::Outcomes outcomes;
  bool short_text = false;
};

TableRow outcome_row(const CheckedFamily& family, const char* phase,
                     const check::Outcome& outcome) {
  const ModelInfo& info = family.outcomes.info;
  std::string name = family.outcomes.backend;
  if (info.gpu_layers > 0 && info.gpu_layers < info.layers)
    name += fmt::format(", {} layers on the GPU", info.gpu_layers);
  if (info.cpu_expert_layers > 0)
    name += fmt::format(", experts of {} on the CPU", info.cpu_expert_layers);
  if (family.short_text) name += ", short text";

  std::string result = outcome.passed() ? "ok" : "FAULT";
  if (const std::optional<int> layer = outcome.first_departure()) {
    const check::LayerError& error = outcome.layers[*layer];
    result += *layer == info.layers ? " from the LM head" : fmt::format(" from layer {}", *layer);
    result += error.extra_window != 0
                  ? fmt::format(", whose window is off by {:+}", error.extra_window)
                  : fmt::format(", position {}", error.position);
  } else if (!outcome.passed() && outcome.failure.empty()) {
    result += " in the logits";
  }
  if (!outcome.failure.empty())
    return {name, phase, result + ": " + outcome.failure, "", "", "", ""};

  const auto beside_limit = [](double error, double limit) {
    return fmt::format("{:.2f}% ({:.2f}%)", 100 * error, 100 * limit);
  };
  const check::LayerError nearest = std::ranges::max(
      outcome.layers, {}, [](const check::LayerError& layer) { return layer.error / layer.limit; });
  return {name,
          phase,
          result,
          fmt::format("{:.1e}", outcome.kl),
          fmt::format("{:.0f}%", 100 * outcome.top1),
          beside_limit(outcome.logit_error, outcome.logit_limit),
          beside_limit(nearest.error, nearest.limit)};
}

std::string check_table(const std::filesystem::path& path, const Report& report,
                        const std::vector<CheckedFamily>& families) {
  std::vector<TableRow> rows = {
      {"Kernels", "Phase", "Result", "KL", "Top-1", "Logit error (limit)", "Worst layer (limit)"}};
  for (const CheckedFamily& family : families) {
    rows.push_back(outcome_row(family, "prefill", family.outcomes.prefill));
    rows.push_back(outcome_row(family, "decode", family.outcomes.decode));
  }
  std::vector<std::string> types;
  for (const auto& type : report.at("tensor_types").items())
    types.push_back(fmt::format("{} {}", type.value().get<int>(), type.key()));
  const Report& rounding = report.at("rounding");
  return fmt::format(
      "- {}\n- {}: size {}; tensors: {}\n"
      "- {} tokens; rounding alone gives a KL of {:.1e} and top-1 agreement of "
      "{:.0f}%\n\n{}",
      describe_program(report.at("program")), printable_line(path.string()),
      report.at("size").get<std::string>(), fmt::join(types, ", "), report.at("tokens").get<int>(),
      rounding.at("kl").get<double>(), 100 * rounding.at("top1").get<double>(),
      markdown_table(std::move(rows), 3));
}

}  // namespace

void add_flags(CLI::App& app, CheckCommand& command) {
  add_model_flags(app, command.model);
  add_text(app, "-f,--file", "FILE", command.text, "A text to use (default: a built-in chat)");
  add_choice(app, "-o,--output", command.json, {{"md", false}, {"json", true}},
             "Format (default md)");
  add_load_flags(app, command.load);
  app.get_option("--ctx-size")->description("Tokens of context (default: as many as the text has)");
  app.footer(
      "Every device and kernel family is checked, unless --device, --isa or --gpu-isa names "
      "one.\nThe exit status is 1 if any has a fault.");
}

void run(const CheckCommand& command) {
  const std::filesystem::path path = locate(command.model);
  const ModelInfo plan =
      Model::plan(path, {.device = Device::cpu, .threads = command.load.threads});
  const int length = check::text_length(path);
  LoadOptions load = command.load;
  load.context = std::max(load.context, length);
  const std::vector<LoadOptions> families = kernel_families(path, load);

  std::vector<Token> tokens = command.text
                                  ? read_tokens(Tokenizer::load(path), *command.text, length,
                                                "to reach past this model's sliding window")
                                  : built_in_chat(Tokenizer::load(path), length);
  tokens.resize(length);
  ProgressBar reference_bar("Running the reference", ProgressBar::Unit::tokens);
  const check::Checker checker(path, std::move(tokens), plan.threads, load.cache_type,
                               [&](int done, int total) { reference_bar.update(done, total); });
  reference_bar.clear();

  // Hashing gigabytes takes a while, so only the JSON, which goes into bug reports, has the hash.
  Report report = command.json ? run_provenance(path) : Report{{"program", program_provenance()}};
  report["size"] = plan.name;
  report["tensor_types"] = count_tensor_types(path);
  report["tokens"] = length;
  report["cache_type"] = name_of(load.cache_type);
  report["rounding"] = logits_report(checker.rounding());
  std::vector<CheckedFamily> checked;
  bool passed = true;
  bool gpu_has_failed = false;  // after which it may refuse all further work
  ProgressBar bar("Running the kernels", ProgressBar::Unit::tokens);
  for (LoadOptions options : families) {
    if (gpu_has_failed && options.device == Device::cuda) continue;
    bar.update(checked.size() * length, families.size() * length);
    // The CPU's other instruction sets are slower, and run only if --isa names them.
    const bool short_text = options.device == Device::cpu && load.isa == "auto" &&
                            options.isa != kernels::cpu_instruction_sets().front();
    const auto load_model = [&](const auto& on_layer) {
      options.on_layer = on_layer;
      return Model::load(path, options);
    };
    const check::Outcomes outcomes = checker.check(load_model, short_text);
    checked.push_back({outcomes, short_text});
    passed = passed && outcomes.prefill.passed() && outcomes.decode.passed();
    report["kernels"].push_back({{"backend", outcomes.backend},
                                 {"plan", plan_provenance(outcomes.info)},
                                 {"short_text", short_text},
                                 {"prefill", phase_report(outcomes.prefill)},
                                 {"decode", phase_report(outcomes.decode)}});
    gpu_has_failed |= options.device == Device::cuda && !outcomes.prefill.failure.empty();
  }
  bar.clear();

  report["passed"] = passed;
  write(stdout, command.json ? json_text(report) : check_table(path, report, checked));
  if (!passed) {
    throw Error(
        "some kernels compute this file wrongly; please report it with the output of "
        "carat check -o json");
  }
}

}  // namespace carat::cli
