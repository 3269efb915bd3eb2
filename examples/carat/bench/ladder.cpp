// `carat bench --ladder`, which shows what each optimisation buys. Each rung adds one to the last.
#include <fmt/format.h>

#include <future>
#include <map>

#include "examples/carat/bench/comparison.h"
#include "examples/carat/bench/process.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/synth/model.h"

namespace carat::cli {
namespace {

constexpr int ladder_context = 8192;
/// Differences up to this share, or up to the spread of the samples, count as noise.
constexpr double least_difference = 0.05;

/// The synthetic models that the ladder runs, in a folder that is removed with this object.
class LadderModels {
 public:
  static constexpr const char* bf16 = "BF16";
  static constexpr const char* six_bits = "Q6_K";
  static constexpr const char* four_bits = "qat";
  static constexpr const char* drafter = "assistant";

  LadderModels(std::string shape, const std::filesystem::path& parent)
      : shape_(std::move(shape)), folder_(make_unique_folder(parent / "carat-ladder-")) {}
  LadderModels(const LadderModels&) = delete;
  LadderModels& operator=(const LadderModels&) = delete;
  ~LadderModels() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path path(const std::string& type) const {
    return folder_ / fmt::format("{}-{}.gguf", shape_, type);
  }

  /// Writes the models if the disk has room. Returns each file's provenance, by its type.
  Report write_all() const {
    constexpr std::array types = {bf16, six_bits, four_bits, drafter};
    std::uint64_t needed = 0;
    for (const char* type : types) needed += size_of(type);
    const std::uint64_t free = std::filesystem::space(folder_).available;
    constexpr std::uint64_t margin = 128 << 20;  // covers the vocabularies
    if (needed + margin > free) {
      throw Error(fmt::format(
          "the synthetic models need {}, and {} has {} free; --twin-dir names another",
          format_size(needed + margin), folder_.parent_path().string(), format_size(free)));
    }
    notify(fmt::format("writing {} of twins (synthetic models) to {}, to be removed at the end",
                       format_size(needed), folder_.string()));

    std::map<std::string, std::future<Report>> jobs;
    for (const char* type : types) {
      jobs[type] = std::async(std::launch::async, [this, type] {
        write_model(type);
        return file_provenance(path(type));
      });
    }
    Report files;
    for (const char* type : types) files[type] = jobs[type].get();
    return files;
  }

 private:
  void write_model(const std::string& type, const synthetic::OnProgress& on_progress = {}) const {
    if (type == drafter) return synthetic::write_assistant(path(type), {shape_}, on_progress);
    synthetic::write(path(type), {shape_, type}, on_progress);
  }

  /// Learns a file's size by abandoning it at its first report of progress.
  std::uint64_t size_of(const std::string& type) const {
    struct Size {
      std::uint64_t bytes;
    };
    try {
      write_model(type, [](std::uint64_t /*done*/, std::uint64_t total) { throw Size{total}; });
    } catch (const Size& size) {
      return size.bytes;
    }
    return 0;
  }

  std::string shape_;
  std::filesystem::path folder_;
};

struct Rung {
  std::string name;
  const char* model_type = LadderModels::bf16;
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
  add("+ 6-bit weights").model_type = LadderModels::six_bits;
  add("+ 4-bit weights").model_type = LadderModels::four_bits;
  add(fmt::format("+ speculation, simulated at {}", acceptance)).acceptance = acceptance;
  return rungs;
}

/// Tries the flags on a tiny model, so that a wrong one fails before gigabytes are written.
void check_devices(const std::filesystem::path& scratch_file, LoadOptions load) {
  load.context = 0;
  load.on_notice = {};
  in_child([&] {
    synthetic::write(scratch_file, {"tiny-e"});
    return plan_provenance(Model::plan(scratch_file, load));
  });
}

Report time_answers(const Model& model, const Rung& rung, const BenchCommand& command) {
  AnswerReplay replay(model, random_prompt(model, command.prompts.front()),
                      command.generations.front());
  const auto answer = [&] {
    if (!rung.cache) return replay.run_without_cache();
    return replay.run(rung.acceptance ? command.companions.draft : 0, rung.acceptance.value_or(0));
  };
  if (rung.acceptance) answer();  // warms the drafter up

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
          {"twin", rung.model_type},
          {"seconds", summarise(seconds)},
          {"simulated_acceptance", or_null(rung.acceptance)},
          {"drafted_tokens", drafted},
          {"accepted_tokens", accepted},
          {"full_cache_bytes", model.info().host_memory.cache + model.info().gpu_memory.cache}};
}

/// Says whether a rung saves time or memory compared with the one below.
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

Report run_ladder(const BenchCommand& command) {
  const int prompt = command.prompts.front();
  const int generated = command.generations.front();
  LoadOptions load = single_load_options(command);
  if (load.context == 0) load.context = ladder_context;
  if (prompt + generated >= load.context) throw ContextFull(prompt + generated + 1, load.context);

  const EndChildrenOnSignal guard;
  const LadderModels models(command.ladder.value(), command.ladder_folder
                                                        ? *command.ladder_folder
                                                        : std::filesystem::temp_directory_path());
  check_devices(models.path("trial"), load);
  // They are written in a child, so that the rungs inherit none of the memory, and so that a signal
  // stops the writing at once.
  const Report written = in_child([&] { return Report{{"files", models.write_all()}}; });
  Report ladder = {{"shape", command.ladder.value()},
                   {"n_prompt", prompt},
                   {"n_gen", generated},
                   {"all_layers", load.all_layers},
                   {"program", program_provenance()},
                   {"twins", written.at("files")}};
  Report& done = ladder["rungs"] = Report::array();
  for (const Rung& rung : list_rungs(command.acceptances.front())) {
    load.uncompiled = !rung.compiled;
    load.unpaged = !rung.paged;
    if (rung.acceptance) load.drafter = models.path(LadderModels::drafter);
    Report result = measure_in_child(models.path(rung.model_type), load, [&](const Model& model) {
      return time_answers(model, rung, command);
    });
    notify(fmt::format("{}: {:.3f} s", rung.name, result["seconds"]["median"].get<double>()));
    // Every rung stays on the first one's device, though a smaller model might fit the GPU.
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
      "An answer of {} tokens to a prompt of {}, by synthetic {} models with random weights{}.\n"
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
