#include "examples/bench/bench.h"

#include "examples/bench/measure.h"
#include "examples/bench/report.h"
#include "examples/common/flags.h"
#include "examples/common/terminal.h"

namespace carat::cli {
namespace {

/// Each length without drafts, then at each acceptance.
void add_replays(const BenchCommand& command, int depth, std::vector<Workload>& workloads) {
  for (const int generated : command.generations) {
    Workload workload = {.generated = generated, .depth = depth, .acceptance = 0, .draft = 0};
    workloads.push_back(workload);
    workload.draft = command.companions.draft;
    for (const double acceptance : command.acceptances) {
      workload.acceptance = acceptance;
      workloads.push_back(workload);
    }
  }
}

std::vector<Workload> workloads_of(const BenchCommand& command) {
  const Logits of_one_token = command.top ? Logits::top : Logits::last;
  std::vector<Workload> workloads;
  for (const int depth : command.depths) {
    if (!command.acceptances.empty()) add_replays(command, depth, workloads);
    for (const int streams : command.streams) {
      for (const int prompt : command.prompts) {
        workloads.push_back({.prompt = prompt, .depth = depth, .streams = streams});
      }
      for (const int generated : command.generations) {
        if (!command.acceptances.empty()) continue;
        for (const int step : command.steps) {
          workloads.push_back({.generated = generated,
                               .depth = depth,
                               .streams = streams,
                               .step = step,
                               .logits = step == 1 ? of_one_token : Logits::all});
        }
      }
    }
  }
  std::erase_if(workloads, [](const Workload& workload) { return workload.tokens() == 0; });
  return workloads;
}

std::vector<LoadOptions> loads_of(const BenchCommand& command) {
  std::vector<LoadOptions> loads;
  for (const int threads : command.threads) {
    for (const int batch : command.batches) {
      LoadOptions& load = loads.emplace_back(with_companions(command.load, command.companions));
      load.threads = threads;
      load.batch = batch;
    }
  }
  return loads;
}

/// Fails now, not after minutes spent on the tests that do fit.
void require_room(const std::vector<Workload>& workloads, int context) {
  for (const Workload& workload : workloads) {
    const int needed = workload.depth + workload.tokens() + (workload.acceptance ? 2 : 0);
    if (needed > context) throw ContextFull(needed, context);
  }
}

}  // namespace

void add_flags(CLI::App& app, BenchCommand& bench) {
  add_model_flags(app, bench.model);
  add_list(app, "-p,--n-prompt", bench.prompts, 0, max_tokens, "Prompt lengths");
  add_list(app, "-n,--n-gen", bench.generations, 0, max_tokens, "Generation lengths");
  add_list(app, "-d,--n-depth", bench.depths, 0, max_tokens, "Tokens in the cache beforehand");
  add_list(app, "--streams", bench.streams, 1, max_streams, "Sequences batched together");
  add_list(app, "--step", bench.steps, 1, max_tokens, "Tokens in each step of generation");
  app.add_flag("--top", bench.top, "Generate with the 64 best logits, as chat does, not all");
  add_companion_flags(app, bench.companions);
  const auto take_acceptances = [&bench](const std::vector<std::string>& items) {
    for (const std::string& item : items)
      bench.acceptances.push_back(parse_number("--accept", item, 0.0, 1.0));
  };
  app.add_option_function<std::vector<std::string>>(
         "--accept", take_acceptances, "Simulate drafts of which this share is right, as 0,0.7")
      ->delimiter(',')
      ->type_name("X")
      ->needs("--model-draft")
      ->excludes("--streams", "--step");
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

void run(const BenchCommand& command) {
  const std::vector<Workload> workloads = workloads_of(command);
  const auto file = locate(command.model);

  std::vector<Measurement> measurements;
  for (const LoadOptions& load : loads_of(command)) {
    const Model model = Model::load(file, load);
    require_room(workloads, model.info().context);
    for (const Workload& workload : workloads) {
      auto rates = measure(model, workload, command.repetitions);
      measurements.push_back(
          {file, model.info(), model.backend(), load, workload, std::move(rates)});
      if (command.format != ReportFormat::markdown) continue;
      if (measurements.size() == 1) write(stdout, markdown_head(measurements.front()));
      write(stdout, markdown_row(measurements.back()));
    }
  }
  if (command.format == ReportFormat::json) write(stdout, json_report(measurements));
}

}  // namespace carat::cli
