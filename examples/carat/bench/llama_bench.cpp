#include "examples/carat/bench/llama_bench.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "examples/carat/bench/process.h"

namespace carat::cli {
namespace {

/// Skips the log lines that ik_llama.cpp prints amid the JSON.
Report parse_mixed_output(const std::string& output) {
  std::string json;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (line.find_first_of("[]{}\",") == 0) json += line;
  }
  constexpr bool throws = false;
  return Report::parse(json, nullptr, throws);
}

/// A peer's warnings matter: a debug build, for example, would flatter carat.
std::set<std::string> warnings_in(const std::string& errors) {
  std::set<std::string> warnings;
  std::istringstream lines(errors);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("warning:")) warnings.insert(line);
  }
  return warnings;
}

bool is_test(const Report& test) {
  const auto has_number = [&](const char* key) { return test.value(key, Report()).is_number(); };
  return test.is_object() && has_number("n_prompt") && has_number("n_gen") && has_number("avg_ts");
}

bool is_of(const Report& test, const Workload& workload) {
  const bool prompt_is_depth = !test.contains("n_depth") && workload.generated > 0;
  return test["n_gen"] == workload.generated &&
         test["n_prompt"] == (prompt_is_depth ? workload.depth : workload.prompt) &&
         test.value("n_depth", Report(workload.depth)) == workload.depth;
}

}  // namespace

LlamaBench::LlamaBench(PeerChoice choice, const std::filesystem::path& file, const Report& plan,
                       int batch)
    : choice_(std::move(choice)),
      on_gpu_(plan.at("device") == "cuda"),
      takes_depth_(run_program({choice_.program, "--help"}, true).text.find("--n-depth") !=
                   std::string::npos) {
  const Report& layers = plan.at("gpu_layers");
  command_ = {choice_.program, "-m", file, "-o", "json", "-r", "1", "-fa", "1"};
  command_.insert(command_.end(), {"-t", plan.at("threads").dump(), "-ngl",
                                   layers == plan.at("layers") ? "999" : layers.dump()});
  if (const int experts = plan.at("cpu_expert_layers"); experts > 0) {
    // The peer counts from the first layer, and gives the GPU the last ones.
    const int on_cpu = plan.at("layers").get<int>() - layers.get<int>();
    command_.insert(command_.end(), {"--n-cpu-moe", std::to_string(on_cpu + experts)});
  }
  if (batch > 0)
    command_.insert(command_.end(), {"-b", std::to_string(batch), "-ub", std::to_string(batch)});
  command_.insert(command_.end(), choice_.flags.begin(), choice_.flags.end());
}

bool LlamaBench::has_gpu() const {
  return !call({"-p", "1", "-n", "0"})["tests"].front().value("gpu_info", std::string()).empty();
}

/// llama-bench runs every combination of lengths and depths, so prefill and decode get a call each.
LlamaBench::Arguments LlamaBench::test_flags(std::span<const Workload> workloads,
                                             bool prompts) const {
  std::set<int> lengths;
  std::set<int> depths;
  Arguments flags;
  for (const Workload& workload : workloads) {
    if ((workload.prompt > 0) != prompts) continue;
    if (takes_depth_ || workload.depth == 0) {
      lengths.insert(workload.tokens());
      depths.insert(workload.depth);
    } else if (prompts) {
      throw Error(fmt::format("{} cannot time a prompt at a depth", choice_.program));
    } else {
      flags.insert(flags.end(), {"-gp", fmt::format("{},{}", workload.depth, workload.generated)});
    }
  }
  if (lengths.empty() && flags.empty()) return {};
  const std::string list = lengths.empty() ? "0" : fmt::format("{}", fmt::join(lengths, ","));
  flags.insert(flags.end(), {"-p", prompts ? list : "0", "-n", prompts ? "0" : list});
  if (takes_depth_) flags.insert(flags.end(), {"-d", fmt::format("{}", fmt::join(depths, ","))});
  return flags;
}

Report LlamaBench::call(const Arguments& tests) const {
  Arguments command = command_;
  command.insert(command.end(), tests.begin(), tests.end());
  // With -ngl 0 alone, a peer still sends long prompts to the GPU.
  const ProgramOutput output = run_program(std::move(command), !on_gpu_);
  const Report found = parse_mixed_output(output.text);
  if (!found.is_array() || found.empty() || !std::all_of(found.begin(), found.end(), is_test))
    throw Error(fmt::format("{} did not print llama-bench's JSON", choice_.program));
  return {{"tests", found}, {"memory", output.memory}, {"warnings", warnings_in(output.errors)}};
}

Report LlamaBench::measure(std::span<const Workload> workloads) const {
  std::vector<Report> tests;
  Report engine = {{"command", command_}};
  Report memory;
  for (const bool prompts : {true, false}) {
    const Arguments flags = test_flags(workloads, prompts);
    if (flags.empty()) continue;
    const Report result = call(flags);
    tests.insert(tests.end(), result["tests"].begin(), result["tests"].end());
    merge_peaks(memory, result["memory"]);
    if (!result["warnings"].empty()) engine["warnings"] = result["warnings"];
  }

  std::vector<double> rates;
  for (const Workload& workload : workloads) {
    double best = 0;  // its flags may list several settings
    for (const Report& test : tests) {
      if (is_of(test, workload)) best = std::max(best, test["avg_ts"].get<double>());
    }
    if (best == 0)
      throw Error(fmt::format("{} gave no rate for {}", choice_.program, test_name(workload)));
    rates.push_back(best);
  }

  for (const char* key : {"build_commit", "backends", "cpu_info", "gpu_info", "n_threads",
                          "n_gpu_layers", "flash_attn"}) {
    if (tests.front().contains(key)) engine[key] = tests.front()[key];
  }
  return {{"rates", rates}, {"engine", engine}, {"memory", memory}};
}

}  // namespace carat::cli
