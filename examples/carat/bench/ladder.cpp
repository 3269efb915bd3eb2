#include "examples/carat/bench/ladder.h"

#include <fmt/format.h>

#include "examples/carat/bench/child.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/bench/replay.h"
#include "examples/carat/bench/synthetic_models.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/synth/model.h"

namespace carat::cli {
namespace {

constexpr int ladder_context = 8192;
/// Differences up to this share, or up to the spread of the samples, are not taken for real.
constexpr double least_difference = 0.05;

struct Rung {
  std::string name;
  const char* twin = LadderTwins::bf16;
  bool cache = false;
  bool compiled = false;
  bool paged = false;
  std::optional<double> acceptance = {};
};

std::vector<Rung> list_rungs(double acceptance) {
  std::vector<Rung> rungs = {{"16-bit weights, no cache"}};
  const auto add = [&](std::string name) -> Rung& {
    Rung next = rungs.back();
    next.name = std::move(name);
    return rungs.emplace_back(std::move(next));
  };
  add("+ KV cache").cache = true;
  add("+ compiled step").compiled = true;
  add("+ paged cache").paged = true;
  add("+ 6-bit weights").twin = LadderTwins::six_bits;
  add("+ 4-bit weights").twin = LadderTwins::four_bits;
  add(fmt::format("+ speculation, simulated at {}", acceptance)).acceptance = acceptance;
  return rungs;
}

/// Tries the flags on a tiny model, so that a wrong one fails before gigabytes are written.
void check_devices(const std::filesystem::path& scratch_file, LoadOptions load) {
  load.context = 0;
  load.on_notice = {};
  in_child([&] {
    synthetic::write(scratch_file, {"tiny-e"});
    return attest_plan(Model::plan(scratch_file, load));
  });
}

Report time_answers(const Model& model, const Rung& rung, const BenchCommand& command) {
  Replay replay(model, random_prompt(model, command.prompts.front()), command.generations.front());
  const auto answer = [&] {
    if (!rung.cache) return replay.run_without_cache();
    return replay.run(rung.acceptance ? command.companions.draft : 0, rung.acceptance.value_or(0));
  };
  if (rung.acceptance) answer();  // the replay's own first answer has not warmed the drafter up

  std::vector<double> seconds;
  int drafted = 0;
  int accepted = 0;
  for (int i = 0; i < command.repetitions; ++i) {
    const Statistics statistics = answer();
    seconds.push_back(statistics.prompt_seconds + statistics.generation_seconds);
    drafted += statistics.drafted_tokens;
    accepted += statistics.accepted_tokens;
  }
  return {{"rung", rung.name},
          {"twin", rung.twin},
          {"seconds", summarise(seconds)},
          {"simulated_acceptance", or_null(rung.acceptance)},
          {"drafted_tokens", drafted},
          {"accepted_tokens", accepted},
          {"full_cache_bytes", model.info().host_memory.cache + model.info().gpu_memory.cache}};
}

/// What a rung has over the one below.
std::string what_it_buys(const Report& rung, const Report& below) {
  const auto time = [](const Report& any, const char* key) -> double {
    return any.at("seconds").at(key);
  };
  const double noise = std::max({least_difference, time(rung, "spread"), time(below, "spread")});
  const bool is_faster = time(below, "median") > time(rung, "median") * (1 + noise);
  const bool is_slower = time(rung, "median") > time(below, "median") * (1 + noise);

  const auto held = [](const Report& any) {
    const Report& memory = any.at("memory");
    return std::max(memory.at("device"), memory.at("resident"));
  };
  const auto shrinks = [](const Report& from, const Report& to) {
    return !to.is_null() && from > to.get<double>() * (1 + least_difference);
  };
  const bool is_smaller = shrinks(held(below), held(rung)) ||
                          shrinks(below.at("full_cache_bytes"), rung.at("full_cache_bytes"));

  if (is_faster) return is_smaller ? "time and memory" : "time";
  if (is_slower) return is_smaller ? "memory, and costs time" : "nothing, and costs time";
  return is_smaller ? "memory, no time" : "nothing measurable";
}

}  // namespace

Report climb_ladder(const BenchCommand& command) {
  const int prompt = command.prompts.front();
  const int generated = command.generations.front();
  LoadOptions load = only_load(command);
  if (load.context == 0) load.context = ladder_context;
  if (prompt + generated >= load.context) throw ContextFull(prompt + generated + 1, load.context);

  const EndChildrenOnSignal guard;
  const LadderTwins twins(command.ladder.value(), command.twin_folder
                                                      ? *command.twin_folder
                                                      : std::filesystem::temp_directory_path());
  check_devices(twins.path("trial"), load);
  Report ladder = {{"shape", command.ladder.value()},
                   {"n_prompt", prompt},
                   {"n_gen", generated},
                   {"all_layers", load.all_layers},
                   {"program", attest_program()},
                   {"twins", twins.write_all()}};
  Report& done = ladder["rungs"] = Report::array();
  for (const Rung& rung : list_rungs(command.acceptances.front())) {
    load.uncompiled = !rung.compiled;
    load.unpaged = !rung.paged;
    if (rung.acceptance) load.drafter = twins.path(LadderTwins::assistant);
    Report result = run_attested(twins.path(rung.twin), load, [&](const Model& model) {
      return time_answers(model, rung, command);
    });
    notify(fmt::format("{}: {:.3f} s", rung.name, result["seconds"]["median"].get<double>()));
    // A smaller twin might fit the GPU where the first did not.
    load.device = result["engine"]["device"] == "cuda" ? Device::cuda : Device::cpu;

    const Report& first = done.empty() ? result : done.front();
    const double speedup =
        first.at("seconds").at("median").get<double>() / result["seconds"]["median"].get<double>();
    result["speedup"] = speedup;
    result["buys"] = done.empty() ? "" : what_it_buys(result, done.back());
    done.push_back(std::move(result));
  }
  return ladder;
}

std::string ladder_markdown(const Report& ladder) {
  std::vector<TableRow> rows = {
      {"rung", "buys", "seconds", "speed-up", "anonymous", "mapped", "device", "full cache"}};
  std::vector<std::string> engines;
  for (const Report& rung : ladder.at("rungs")) {
    const Report& memory = rung.at("memory");
    rows.push_back({rung.at("rung"), rung.at("buys"), summary_cell(rung.at("seconds")),
                    ratio_cell(rung.at("speedup")), mebibytes_cell(memory.at("anonymous")),
                    mebibytes_cell(memory.at("mapped")), mebibytes_cell(memory.at("device")),
                    mebibytes_cell(rung.at("full_cache_bytes"))});
    const std::string engine = describe_engine(rung.at("engine"));
    if (engines.empty() || engines.back() != engine) engines.push_back(engine);
  }
  std::string text = fmt::format(
      "An answer of {} tokens to a prompt of {}, by twins of {} with random weights{}.\n"
      "Seconds are medians, with their spread. Memory is peak MiB; the full cache is what a "
      "sequence that fills the context would take.\n\n{}\n- {}\n",
      ladder.at("n_gen").get<int>(), ladder.at("n_prompt").get<int>(),
      ladder.at("shape").get<std::string>(), ladder.at("all_layers") ? ", on all layers" : "",
      markdown_table(std::move(rows), 2), describe_program(ladder.at("program")));
  for (const Report& file : ladder.at("twins")) text += fmt::format("- {}\n", describe_file(file));
  for (const std::string& engine : engines) text += fmt::format("- {}\n", engine);
  return text;
}

}  // namespace carat::cli
