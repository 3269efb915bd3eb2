#include "examples/carat/bench/bench.h"

#include "examples/carat/bench/image.h"
#include "examples/carat/bench/ladder.h"
#include "examples/carat/bench/measure.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/bench/report.h"
#include "examples/carat/bench/sweep.h"
#include "examples/carat/bench/turns.h"
#include "examples/carat/cli/terminal.h"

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

void bench_alone(const BenchCommand& command) {
  const std::vector<Workload> workloads = workloads_of(command);
  const auto file = locate(command.model);

  std::vector<Measurement> measurements;
  for (const LoadOptions& load : loads_of(command)) {
    const Model model = Model::load(file, load);
    require_room(workloads, model.info().context);
    for (const Workload& workload : workloads) {
      auto rates = measure(model, workload, command.repetitions);
      measurements.push_back(
          {file, model.info().name, attest_engine(model), load, workload, std::move(rates)});
      if (command.format != ReportFormat::markdown) continue;
      if (measurements.size() == 1) write(stdout, markdown_head(measurements.front()));
      write(stdout, markdown_row(measurements.back()));
    }
  }
  if (command.format == ReportFormat::json) write(stdout, json_report(measurements));
}

void bench_with_peers(const BenchCommand& command) {
  const std::vector<Workload> workloads = workloads_of(command);
  const auto file = locate(command.model);

  std::vector<Measurement> measurements;
  std::string tables;
  for (const LoadOptions& load : loads_of(command)) {
    const Report turns = take_turns(file, {&load, 1}, workloads, command);
    tables += (tables.empty() ? "" : "\n") + turns_markdown(turns);
    const Report& engine = turns["arms"].front()["engine"];
    for (std::size_t i = 0; i < workloads.size(); ++i) {
      const Report& test = turns["tests"][i];
      measurements.push_back(
          {file,
           engine["size"],
           engine,
           load,
           workloads[i],
           test["rates"].front()["samples"],
           {{"rates", test["rates"]}, {"ratios", test["ratios"]}, {"arms", turns["arms"]}}});
    }
  }
  const Report attested = attest_run(file);
  for (Measurement& measurement : measurements) measurement.comparison.update(attested);
  write(stdout, command.format == ReportFormat::json ? json_report(measurements)
                                                     : tables + describe_run(attested));
}

}  // namespace

LoadOptions only_load(const BenchCommand& command) { return loads_of(command).front(); }

void run(const BenchCommand& command) {
  const auto print = [&](const Report& report, std::string (*markdown)(const Report&)) {
    write(stdout, command.format == ReportFormat::json ? json_text(report) : markdown(report));
  };
  if (command.ladder) return print(climb_ladder(command), ladder_markdown);
  if (command.sweep) return print(sweep_devices(command), sweep_markdown);
  if (command.image_tokens > 0) return print(time_pictures(command), pictures_markdown);
  command.peers.empty() ? bench_alone(command) : bench_with_peers(command);
}

}  // namespace carat::cli
