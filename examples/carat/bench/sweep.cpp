#include "examples/carat/bench/sweep.h"

#include "examples/carat/bench/child.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/bench/turns.h"

namespace carat::cli {
namespace {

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
  LoadOptions asked = only_load(command);
  if (asked.device != Device::automatic) return {asked};

  LoadOptions on_cpu = asked;
  on_cpu.device = Device::cpu;
  const Report plan = in_child([&] { return attest_plan(Model::plan(file, asked)); });
  if (plan.at("device") == "cpu") return {on_cpu};
  asked.on_notice = {};  // the plan has given them
  return {on_cpu, asked};
}

}  // namespace

Report sweep_devices(const BenchCommand& command) {
  const std::filesystem::path file = locate(command.model);
  const std::vector<LoadOptions> loads = sweep_loads(file, command);
  Report sweep = take_turns(file, loads, sweep_workloads(command), command);
  sweep.update(attest_run(file));
  return sweep;
}

std::string sweep_markdown(const Report& sweep) {
  return turns_markdown(sweep) + describe_run(sweep);
}

}  // namespace carat::cli
