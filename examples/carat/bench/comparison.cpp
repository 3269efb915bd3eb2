#include "examples/carat/bench/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "examples/carat/bench/llama_bench.h"
#include "examples/carat/bench/process.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

struct Configuration {
  std::string name;
  std::function<Report()> run_once;
  /// For a peer, the index of carat's configuration on the same device; otherwise the first.
  std::size_t compared_with = 0;
  bool is_peer = false;
  std::vector<std::vector<double>> rates = {};  ///< indexed by workload, then by round
  Report engine = {};
  Report memory = {};
};

Report run_carat_once(const std::filesystem::path& file, const LoadOptions& load,
                      std::span<const Workload> workloads) {
  return measure_in_child(file, load, [&](const Model& model) {
    std::vector<double> rates;
    for (const Workload& workload : workloads) rates.push_back(measure(model, workload, 1).front());
    return Report{{"rates", rates}};
  });
}

std::vector<Configuration> list_configurations(const std::filesystem::path& file,
                                               std::span<const LoadOptions> loads,
                                               std::span<const Workload> workloads,
                                               std::span<const PeerChoice> peers) {
  std::vector<Configuration> configurations;
  for (LoadOptions load : loads) {
    const Report plan = in_child([&] {
      const ModelInfo info = Model::plan(file, load);
      require_context_for(workloads, info.context);
      return plan_provenance(info);
    });
    load.on_notice = {};  // planning has already given the notices
    const bool on_gpu = plan.at("device") == "cuda";
    load.device = on_gpu ? Device::cuda : Device::cpu;
    const char* device = on_gpu ? "GPU" : "CPU";
    const std::size_t own = configurations.size();
    configurations.push_back(
        {fmt::format("carat {}", device), [=] { return run_carat_once(file, load, workloads); }});

    for (std::size_t i = 0; i < peers.size(); ++i) {
      const LlamaBench peer(peers[i], file, plan, load.batch);
      if (on_gpu && !peer.has_gpu()) {
        const std::string fault = fmt::format("{} uses no GPU", peers[i].program);
        if (loads.size() == 1) throw Error(fault + "; compare with --device cpu");
        notify(fault + ", so it runs on the CPU alone");
        continue;
      }
      const std::string number = peers.size() > 1 ? fmt::format(" {}", i + 1) : "";
      configurations.push_back({fmt::format("peer{} {}", number, device),
                                [=] { return peer.measure(workloads); }, own, true});
    }
  }
  return configurations;
}

Report compare_rates(std::span<const Configuration> configurations, const Workload& workload,
                     std::size_t index) {
  Report rates;
  for (const Configuration& configuration : configurations)
    rates[configuration.name] = summarise(configuration.rates[index]);
  Report ratios = Report::object();
  for (const Configuration& configuration : configurations.subspan(1)) {
    const std::string& other = configurations[configuration.compared_with].name;
    const auto& [over, under] = configuration.is_peer ? std::tie(other, configuration.name)
                                                      : std::tie(configuration.name, other);
    ratios[fmt::format("{} / {}", over, under)] =
        rates[over]["median"].get<double>() / rates[under]["median"].get<double>();
  }
  return {{"test", test_name(workload)},
          {"n_prompt", workload.prompt},
          {"n_gen", workload.generated},
          {"n_depth", workload.depth},
          {"rates", rates},
          {"ratios", ratios}};
}

std::string describe_peer(const Report& engine) {
  Report facts = engine;
  facts.erase("command");
  return printable_line(fmt::format(
      "{} {}", fmt::join(engine.at("command").get<std::vector<std::string>>(), " "), facts.dump()));
}

std::vector<Workload> sweep_workloads(const BenchCommand& command) {
  std::vector<Workload> workloads;
  for (const int prompt : command.prompts) {
    workloads.push_back({.prompt = prompt});
    for (const int generated : command.generations)
      workloads.push_back({.generated = generated, .depth = prompt});
  }
  return workloads;
}

std::vector<LoadOptions> sweep_loads(const std::filesystem::path& file,
                                     const BenchCommand& command) {
  LoadOptions asked = single_load_options(command);
  if (asked.device != Device::automatic) return {asked};

  LoadOptions on_cpu = asked;
  on_cpu.device = Device::cpu;
  const Report plan = in_child([&] { return plan_provenance(Model::plan(file, asked)); });
  if (plan.at("device") == "cpu") return {on_cpu};
  asked.on_notice = {};  // planning has already given the notices
  return {on_cpu, asked};
}

}  // namespace

Report compare_in_rounds(const std::filesystem::path& file, std::span<const LoadOptions> loads,
                         std::span<const Workload> workloads, const BenchCommand& command) {
  const EndChildrenOnSignal guard;
  std::vector<Configuration> configurations =
      list_configurations(file, loads, workloads, command.peers);
  Report comparison;
  for (int round = 0; round < command.repetitions; ++round) {
    for (std::size_t i = 0; i < configurations.size(); ++i) {
      Configuration& configuration =
          configurations[round % 2 == 0 ? i : configurations.size() - 1 - i];
      notify(fmt::format("round {} of {}: {}", round + 1, command.repetitions, configuration.name));
      const Report result = configuration.run_once();
      configuration.rates.resize(workloads.size());
      for (std::size_t w = 0; w < workloads.size(); ++w)
        configuration.rates[w].push_back(result["rates"][w]);
      configuration.engine = result["engine"];
      merge_peaks(configuration.memory, result["memory"]);
      comparison["order"].push_back(configuration.name);
    }
  }
  comparison["all_layers"] = command.load.all_layers;
  for (const Configuration& configuration : configurations)
    comparison["arms"][configuration.name] = {{"engine", configuration.engine},
                                              {"memory", configuration.memory}};
  for (std::size_t w = 0; w < workloads.size(); ++w)
    comparison["tests"].push_back(compare_rates(configurations, workloads[w], w));
  return comparison;
}

std::string comparison_markdown(const Report& comparison) {
  std::vector<TableRow> rates = {{"test"}};
  for (const char* part : {"rates", "ratios"}) {
    for (const auto& column : comparison.at("tests").front().at(part).items())
      rates.front().push_back(column.key());
  }
  for (const Report& test : comparison.at("tests")) {
    TableRow& row = rates.emplace_back(1, test.at("test").get<std::string>());
    for (const Report& rate : test.at("rates")) row.push_back(summary_cell(rate));
    for (const Report& ratio : test.at("ratios")) row.push_back(ratio_cell(ratio));
  }

  std::vector<TableRow> peaks = {{"peak MiB", "resident", "anonymous", "mapped", "device"}};
  std::string engines;
  for (const auto& configuration : comparison.at("arms").items()) {
    TableRow& row = peaks.emplace_back(1, configuration.key());
    for (const std::string& kind : std::span(peaks.front()).subspan(1))
      row.push_back(mebibytes_cell(configuration.value().at("memory").at(kind)));
    const Report& engine = configuration.value().at("engine");
    engines +=
        fmt::format("- {}: {}\n", configuration.key(),
                    engine.contains("command") ? describe_peer(engine) : describe_engine(engine));
  }
  return fmt::format("Tokens a second: medians, with their spread. {}\n\n{}\n{}\n{}",
                     comparison.at("all_layers")
                         ? "carat runs every layer on every prompt token."
                         : "In E2B's and E4B's prefill carat skips layers that a peer may run; "
                           "--all-layers runs them.",
                     markdown_table(std::move(rates)), markdown_table(std::move(peaks)), engines);
}

Report sweep_devices(const BenchCommand& command) {
  const std::filesystem::path file = locate(command.model);
  const std::vector<LoadOptions> loads = sweep_loads(file, command);
  Report sweep = compare_in_rounds(file, loads, sweep_workloads(command), command);
  sweep.update(run_provenance(file));
  return sweep;
}

std::string sweep_markdown(const Report& sweep) {
  return comparison_markdown(sweep) + describe_run(sweep);
}

}  // namespace carat::cli
