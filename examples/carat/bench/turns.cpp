#include "examples/carat/bench/turns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "examples/carat/bench/child.h"
#include "examples/carat/bench/peer.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

struct Arm {
  std::string name;
  std::function<Report()> turn;
  /// carat's arm on the same device if this is a peer's, and otherwise the first.
  std::size_t compared_with = 0;
  bool is_peer = false;
  std::vector<std::vector<double>> rates = {};  ///< for each workload, of each round
  Report engine = {};
  Report memory = {};
};

Report own_turn(const std::filesystem::path& file, const LoadOptions& load,
                std::span<const Workload> workloads) {
  return run_attested(file, load, [&](const Model& model) {
    std::vector<double> rates;
    for (const Workload& workload : workloads) rates.push_back(measure(model, workload, 1).front());
    return Report{{"rates", rates}};
  });
}

std::vector<Arm> list_arms(const std::filesystem::path& file, std::span<const LoadOptions> loads,
                           std::span<const Workload> workloads, std::span<const PeerChoice> peers) {
  std::vector<Arm> arms;
  for (LoadOptions load : loads) {
    const Report plan = in_child([&] {
      const ModelInfo info = Model::plan(file, load);
      require_room(workloads, info.context);
      return attest_plan(info);
    });
    load.on_notice = {};  // the plan has given them
    const bool on_gpu = plan.at("device") == "cuda";
    load.device = on_gpu ? Device::cuda : Device::cpu;
    const char* device = on_gpu ? "GPU" : "CPU";
    const std::size_t own = arms.size();
    arms.push_back(
        {fmt::format("carat {}", device), [=] { return own_turn(file, load, workloads); }});

    for (std::size_t i = 0; i < peers.size(); ++i) {
      const Peer peer(peers[i], file, plan, load.batch);
      if (on_gpu && !peer.has_gpu()) {
        const std::string fault = fmt::format("{} uses no GPU", peers[i].program);
        if (loads.size() == 1) throw Error(fault + "; compare with --device cpu");
        notify(fault + ", so it runs on the CPU alone");
        continue;
      }
      const std::string number = peers.size() > 1 ? fmt::format(" {}", i + 1) : "";
      arms.push_back({fmt::format("peer{} {}", number, device),
                      [=] { return peer.measure(workloads); }, own, true});
    }
  }
  return arms;
}

Report compare_arms(std::span<const Arm> arms, const Workload& workload, std::size_t index) {
  Report rates;
  for (const Arm& arm : arms) rates[arm.name] = summarise(arm.rates[index]);
  Report ratios = Report::object();
  for (const Arm& arm : arms.subspan(1)) {
    const std::string& other = arms[arm.compared_with].name;
    const auto& [over, under] = arm.is_peer ? std::tie(other, arm.name) : std::tie(arm.name, other);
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

}  // namespace

Report take_turns(const std::filesystem::path& file, std::span<const LoadOptions> loads,
                  std::span<const Workload> workloads, const BenchCommand& command) {
  const EndChildrenOnSignal guard;
  std::vector<Arm> arms = list_arms(file, loads, workloads, command.peers);
  Report turns;
  for (int round = 0; round < command.repetitions; ++round) {
    for (std::size_t i = 0; i < arms.size(); ++i) {
      Arm& arm = arms[round % 2 == 0 ? i : arms.size() - 1 - i];
      notify(fmt::format("round {} of {}: {}", round + 1, command.repetitions, arm.name));
      const Report result = arm.turn();
      arm.rates.resize(workloads.size());
      for (std::size_t w = 0; w < workloads.size(); ++w) arm.rates[w].push_back(result["rates"][w]);
      arm.engine = result["engine"];
      merge_peaks(arm.memory, result["memory"]);
      turns["order"].push_back(arm.name);
    }
  }
  turns["all_layers"] = command.load.all_layers;
  for (const Arm& arm : arms)
    turns["arms"][arm.name] = {{"engine", arm.engine}, {"memory", arm.memory}};
  for (std::size_t w = 0; w < workloads.size(); ++w)
    turns["tests"].push_back(compare_arms(arms, workloads[w], w));
  return turns;
}

std::string turns_markdown(const Report& turns) {
  std::vector<TableRow> rates = {{"test"}};
  for (const char* part : {"rates", "ratios"}) {
    for (const auto& column : turns.at("tests").front().at(part).items())
      rates.front().push_back(column.key());
  }
  for (const Report& test : turns.at("tests")) {
    TableRow& row = rates.emplace_back(1, test.at("test").get<std::string>());
    for (const Report& rate : test.at("rates")) row.push_back(summary_cell(rate));
    for (const Report& ratio : test.at("ratios")) row.push_back(ratio_cell(ratio));
  }

  std::vector<TableRow> peaks = {{"peak MiB", "resident", "anonymous", "mapped", "device"}};
  std::string engines;
  for (const auto& arm : turns.at("arms").items()) {
    TableRow& row = peaks.emplace_back(1, arm.key());
    for (const std::string& kind : std::span(peaks.front()).subspan(1))
      row.push_back(mebibytes_cell(arm.value().at("memory").at(kind)));
    const Report& engine = arm.value().at("engine");
    engines +=
        fmt::format("- {}: {}\n", arm.key(),
                    engine.contains("command") ? describe_peer(engine) : describe_engine(engine));
  }
  return fmt::format("Tokens a second: medians, with their spread. {}\n\n{}\n{}\n{}",
                     turns.at("all_layers")
                         ? "carat runs every layer on every prompt token."
                         : "For E2B's and E4B's prompts carat skips layers that a peer may run; "
                           "--all-layers runs them.",
                     markdown_table(std::move(rates)), markdown_table(std::move(peaks)), engines);
}

}  // namespace carat::cli
