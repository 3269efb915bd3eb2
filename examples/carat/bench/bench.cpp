#include "examples/carat/bench/bench.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <numeric>
#include <random>

#include "carat/chat.h"
#include "carat/gguf.h"
#include "examples/carat/bench/comparison.h"
#include "examples/carat/bench/provenance.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

struct Measurement {
  std::filesystem::path file;
  std::string model;  ///< the size, such as "E2B"
  Report engine;      ///< what really ran, from engine_provenance
  LoadOptions load;   ///< what was asked for
  Workload workload;
  std::vector<double> rates;
  Report comparison = Report::object();  ///< more fields, if there are peers
};

constexpr std::string_view row_layout = "| {:<10} | {:<{}} | {:>5} | {:>28} | {:>21} |\n";

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double sample_deviation(std::span<const double> values) {
  if (values.size() < 2) return 0;
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<double>(values.size() - 1));
}

/// The head of a table whose columns fit the first measurement.
std::string markdown_head(const Measurement& first) {
  const std::size_t width = first.engine.at("backend").get<std::string>().size();
  return fmt::format(row_layout, "model", "backend", width, "batch", "test", "t/s") +
         fmt::format("| {0:-<10} | {0:-<{1}} | {0:-<4}: | {0:-<27}: | {0:-<20}: |\n", "", width);
}

std::string markdown_row(const Measurement& measurement) {
  const std::string backend = measurement.engine.at("backend");
  const int batch = measurement.load.batch;
  const std::string rate =
      fmt::format("{:.2f} ± {:.2f}", mean(measurement.rates), sample_deviation(measurement.rates));
  return fmt::format(
      row_layout, printable_line(measurement.model), backend, backend.size(),
      batch > 0 ? std::to_string(batch) : "auto",
      test_name(measurement.workload) + (measurement.load.all_layers ? ", all layers" : ""), rate);
}

Report plain_report(std::span<const Measurement> measurements) {
  const Report program = program_provenance();
  Report report = Report::array();
  for (const Measurement& measurement : measurements) {
    const Workload& workload = measurement.workload;
    const bool is_simulated = workload.acceptance && workload.draft != 0;
    report.push_back({
        {"model_filename", measurement.file.string()},
        {"model_type", measurement.model},
        {"device", measurement.engine.at("device")},
        {"backend", measurement.engine.at("backend")},
        {"n_threads", measurement.load.threads},
        {"n_batch", measurement.load.batch},
        {"all_layers", measurement.load.all_layers},
        {"cache_type", name_of(measurement.load.cache_type)},
        {"n_prompt", workload.prompt},
        {"n_gen", workload.generated},
        {"n_depth", workload.depth},
        {"n_streams", workload.streams},
        {"n_step", workload.step},
        {"top", workload.logits == Logits::top},
        {"simulated_acceptance", is_simulated ? or_null(workload.acceptance) : Report()},
        {"avg_ts", mean(measurement.rates)},
        {"stddev_ts", sample_deviation(measurement.rates)},
        {"samples_ts", measurement.rates},
        {"program", program},
        {"engine", measurement.engine},
    });
    report.back().update(measurement.comparison);
  }
  return report;
}

/// Adds each decode length without speculative decoding, and then at each acceptance rate.
void add_speculative_workloads(const BenchCommand& command, int depth,
                               std::vector<Workload>& workloads) {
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

std::vector<LoadOptions> load_options_of(const BenchCommand& command) {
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

void bench_carat(const BenchCommand& command, std::vector<Measurement>& measurements) {
  const std::vector<Workload> workloads = workloads_of(command);
  const auto file = locate(command.model);
  for (const LoadOptions& load : load_options_of(command)) {
    const Model model = Model::load(file, load);
    require_context_for(workloads, model.info().context);
    for (const Workload& workload : workloads) {
      auto rates = measure(model, workload, command.repetitions);
      measurements.push_back(
          {file, model.info().name, engine_provenance(model), load, workload, std::move(rates)});
      if (command.format != ReportFormat::markdown) continue;
      if (measurements.size() == 1) write(stdout, markdown_head(measurements.front()));
      write(stdout, markdown_row(measurements.back()));
    }
  }
}

void bench_with_peers(const BenchCommand& command, std::vector<Measurement>& measurements) {
  const std::vector<Workload> workloads = workloads_of(command);
  const auto file = locate(command.model);

  const std::size_t first = measurements.size();
  std::string tables;
  for (const LoadOptions& load : load_options_of(command)) {
    const Report comparison = compare_in_rounds(file, {&load, 1}, workloads, command);
    tables += (tables.empty() ? "" : "\n") + comparison_markdown(comparison);
    const Report& engine = comparison["arms"].front()["engine"];
    for (std::size_t i = 0; i < workloads.size(); ++i) {
      const Report& test = comparison["tests"][i];
      measurements.push_back(
          {file,
           engine["size"],
           engine,
           load,
           workloads[i],
           test["rates"].front()["samples"],
           {{"rates", test["rates"]}, {"ratios", test["ratios"]}, {"arms", comparison["arms"]}}});
    }
  }
  const Report provenance = run_provenance(file);
  for (Measurement& measurement : std::span(measurements).subspan(first))
    measurement.comparison.update(provenance);
  if (command.format == ReportFormat::markdown)
    write(stdout, (first > 0 ? "\n" : "") + tables + describe_run(provenance));
}

/// Returns the command for one model, whose own context limits -c.
BenchCommand for_model(BenchCommand command, const ModelChoice& model) {
  command.model = model;
  if (command.load.context > 0 && !command.ladder)
    command.load.context = context_for(locate(model), command.load.context);
  return command;
}

void bench_models(const BenchCommand& command) {
  std::vector<ModelChoice> models = command.earlier_models;
  models.push_back(command.model);
  // Opening the later models now reports a missing or damaged file before any benchmark runs.
  for (const ModelChoice& model : std::span(models).subspan(1))
    const gguf::File file(locate(model));

  std::vector<Measurement> measurements;
  for (const ModelChoice& model : models)
    (command.peers.empty() ? bench_carat : bench_with_peers)(for_model(command, model),
                                                             measurements);
  if (command.format == ReportFormat::json) write(stdout, json_text(plain_report(measurements)));
  if (command.format == ReportFormat::csv) write(stdout, csv_text(plain_report(measurements)));
}

/// Times a new chat to its first token, from the pixels or samples of a message that it has not
/// seen. `refill` changes those before each run, and `compose` makes the message of them.
Report time_first_token(const BenchCommand& command, std::size_t MemoryPlan::*encoder,
                        const std::function<void()>& refill,
                        const std::function<Message()>& compose) {
  const hub::ModelFile file = find_model(command.model);
  LoadOptions load = single_load_options(command);
  load.mmproj = find_mmproj(file, command.companions);
  const Model model = Model::load(file.path, load);

  int prompt_tokens = 0;
  const auto time_one = [&] {
    refill();
    Chat chat(model, {.max_tokens = 1});
    const auto start = std::chrono::steady_clock::now();
    chat.history().push_back(compose());
    prompt_tokens = chat.respond().statistics.prompt_tokens;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = time_one();  // which loads the encoder
  std::vector<double> seconds(command.repetitions);
  std::ranges::generate(seconds, time_one);

  return {{"model_filename", file.path.string()},
          {"mmproj_filename", load.mmproj.string()},
          {"n_prompt", prompt_tokens},
          {"first_seconds", first},
          {"seconds", summarise(seconds)},
          {"encoder_device", model.info().gpu_memory.*encoder > 0 ? "cuda" : "cpu"},
          {"program", program_provenance()},
          {"engine", engine_provenance(model)}};
}

Report time_images(const BenchCommand& command) {
  // The image is about 10:7 and just fills the token budget: 960 x 672 for 280 tokens.
  constexpr int token_side = 48;
  const int columns = static_cast<int>(std::sqrt(command.image_tokens * 10 / 7));
  const int width = columns * token_side;
  const int height = command.image_tokens / columns * token_side;

  std::vector<std::uint8_t> rgb(3 * width * height);
  std::mt19937 random;
  const auto refill = [&] { std::ranges::generate(rgb, std::ref(random)); };
  Report report = time_first_token(command, &MemoryPlan::vision, refill, [&] {
    return Message{.text = "What is in this picture?",
                   .images = {{Image(width, height, rgb, command.image_tokens)}}};
  });
  report.update({{"width", width}, {"height", height}});
  return report;
}

Report time_clips(const BenchCommand& command) {
  std::vector<float> samples(command.audio_seconds * Audio::sample_rate);
  std::mt19937 random;
  std::uniform_real_distribution<float> noise(-1, 1);
  const auto refill = [&] { std::ranges::generate(samples, [&] { return noise(random); }); };
  Report report = time_first_token(command, &MemoryPlan::audio, refill, [&] {
    return Message{.text = "What is said in this clip?", .audio = {{Audio(samples)}}};
  });
  report["audio_seconds"] = command.audio_seconds;
  return report;
}

std::string media_markdown(const Report& report) {
  const bool is_audio = report.contains("audio_seconds");
  const std::string size =
      is_audio ? report.at("audio_seconds").dump() + " s"
               : fmt::format("{} x {}", report.at("width").dump(), report.at("height").dump());
  const std::string table =
      markdown_table({{is_audio ? "clip" : "image", "encoder on", "prompt tokens",
                       "seconds to a token", "the first time"},
                      {size, report.at("encoder_device"), report.at("n_prompt").dump(),
                       summary_cell(report.at("seconds")),
                       fmt::format("{:.3f}", report.at("first_seconds").get<double>())}},
                     2);
  return fmt::format("{}\n- {}\n- {}\n", table, describe_engine(report.at("engine")),
                     describe_program(report.at("program")));
}

}  // namespace

std::vector<Workload> workloads_of(const BenchCommand& command) {
  const Logits of_one_token = command.top ? Logits::top : Logits::last;
  std::vector<Workload> workloads;
  for (const int depth : command.depths) {
    if (!command.acceptances.empty()) add_speculative_workloads(command, depth, workloads);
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

LoadOptions single_load_options(const BenchCommand& command) {
  return load_options_of(command).front();
}

void run(const BenchCommand& command) {
  const auto print = [&](Report (*measure)(const BenchCommand&),
                         std::string (*markdown)(const Report&)) {
    const Report report = measure(for_model(command, command.model));
    write(stdout, command.format == ReportFormat::json ? json_text(report) : markdown(report));
  };
  if (command.ladder) return print(run_ladder, ladder_markdown);
  if (command.sweep) return print(sweep_devices, sweep_markdown);
  if (command.profile) return print(profile_ops, profile_markdown);
  if (command.image_tokens > 0) return print(time_images, media_markdown);
  if (command.audio_seconds > 0) return print(time_clips, media_markdown);
  bench_models(command);
}

}  // namespace carat::cli
