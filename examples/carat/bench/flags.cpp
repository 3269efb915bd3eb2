#include "examples/carat/cli/flags.h"

#include <sstream>

#include "examples/carat/bench/bench.h"
#include "examples/carat/synth/model.h"

namespace carat::cli {
namespace {

void add_comparison_flags(CLI::App& app, BenchCommand& bench) {
  const auto take_shape = [&bench](const std::string& shape) { bench.ladder = shape; };
  CLI::Option* ladder =
      add_value(app, "--ladder", "SHAPE", take_shape,
                "Time one answer on synthetic models, adding one optimisation at a time")
          ->expected(0, 1)
          ->default_str("e2b")
          ->check(CLI::IsMember(synthetic::shape_names()))
          ->excludes("--model", "--hf-repo", "--n-depth", "--n-gpu-layers");
  add_text(app, "--twin-dir", "FOLDER", bench.ladder_folder,
           "Where the ladder keeps its synthetic models (default: TMPDIR)")
      ->needs(ladder);
  CLI::Option* sweep = app.add_flag("--sweep", bench.sweep,
                                    "Compare the CPU and the GPU over prefill and decode lengths")
                           ->excludes("--ladder", "--n-depth", "--accept");

  const auto take_peer = [&bench](const std::string& path) { bench.peers.push_back({path}); };
  CLI::Option* peer = add_value(app, "--peer", "PATH", take_peer,
                                "A llama-bench to run in turn with carat; repeatable")
                          ->trigger_on_parse()
                          ->excludes("--ladder", "--accept");
  const auto take_flags = [&bench](const std::string& text) {
    if (bench.peers.empty()) throw CLI::ValidationError("--peer-flags", "must follow a --peer");
    std::istringstream words(text);
    for (std::string word; words >> word;) bench.peers.back().flags.push_back(word);
  };
  add_value(app, "--peer-flags", "TEXT", take_flags,
            "More flags for the --peer before it, as \"-rtr 1\"")
      ->trigger_on_parse();

  for (CLI::Option* mode : {ladder, sweep, peer})
    mode->excludes("--streams", "--step", "--top", "--model-draft", "--mmproj");
}

/// The ladder and the sweep have defaults of their own, and take fewer lists.
void validate_comparison(const CLI::App& app, BenchCommand& bench) {
  const bool is_ladder = bench.ladder.has_value();
  if (app.count("-p") == 0)
    bench.prompts = is_ladder ? std::vector{32} : std::vector{64, 256, 1024, 2048};
  if (app.count("-n") == 0) bench.generations = is_ladder ? std::vector{128} : std::vector{32, 128};
  if (app.count("-r") == 0) bench.repetitions = 3;
  if (is_ladder && bench.acceptances.empty()) bench.acceptances = {0.7};

  if (std::ranges::min(bench.prompts) == 0 || std::ranges::min(bench.generations) == 0)
    throw CLI::ValidationError("--ladder and --sweep need -p and -n above 0");
  if (is_ladder &&
      std::max({bench.prompts.size(), bench.generations.size(), bench.acceptances.size()}) > 1)
    throw CLI::ValidationError("--ladder takes one value each for -p, -n and --accept");
}

void validate_flags(const CLI::App& app, BenchCommand& bench) {
  const bool times_media = bench.image_tokens > 0 || bench.audio_seconds > 0;
  const bool loads_once = bench.ladder || bench.sweep || bench.profile || times_media;
  const CLI::results_t& names = app.get_option("--model")->results();
  for (std::size_t i = 0; i + 1 < names.size(); ++i) bench.earlier_models.push_back({names[i], {}});
  if (loads_once && bench.format == ReportFormat::csv)
    throw CLI::ValidationError("-o csv is only for the plain table; use -o json");
  if (loads_once && std::max({names.size(), bench.threads.size(), bench.batches.size()}) > 1) {
    throw CLI::ValidationError(
        "--ladder, --sweep, --profile, --image-tokens and --audio-seconds take one value each for "
        "-m, -t and -b");
  }
  if (bench.companions.draft == 0 && (bench.ladder || !bench.acceptances.empty()))
    throw CLI::ValidationError("--ladder and --accept need drafts, so not --draft off");
  if (bench.ladder || bench.sweep) return validate_comparison(app, bench);
  if (!bench.acceptances.empty() && !bench.companions.drafter)
    throw CLI::RequiresError("--accept", "--model-draft");
  // Without --accept the drafter would never run, and would seem to gain nothing.
  const bool drafts = bench.companions.drafter || bench.companions.draft > 0;
  if (drafts && bench.acceptances.empty() && !times_media)
    throw CLI::ValidationError("-md and --draft need --accept: bench drafts only in simulation");
  if (std::ranges::max(bench.prompts) == 0 && std::ranges::max(bench.generations) == 0)
    throw CLI::ValidationError("with -p 0 and -n 0 there is nothing to time");
}

}  // namespace

void add_flags(CLI::App& app, BenchCommand& bench) {
  add_model_flags(app, bench.model);
  add_list(app, "-p,--n-prompt", bench.prompts, 0, max_tokens, "Prefill lengths");
  add_list(app, "-n,--n-gen", bench.generations, 0, max_tokens, "Decode lengths");
  add_list(app, "-d,--n-depth", bench.depths, 0, max_tokens, "Tokens already in the KV cache");
  add_list(app, "--streams", bench.streams, 1, max_streams, "Sequences batched together");
  add_list(app, "--step", bench.steps, 1, max_tokens, "Tokens in each decode step");
  app.add_flag("--top", bench.top, "Decode to the top 64 logits, as chat does, not to all");
  add_companion_flags(app, bench.companions);
  const auto take_acceptances = [&bench](const std::vector<std::string>& items) {
    for (const std::string& item : items)
      bench.acceptances.push_back(parse_number("--accept", item, 0.0, 1.0));
  };
  app.add_option_function<std::vector<std::string>>(
         "--accept", take_acceptances,
         "Simulate speculative decoding at these acceptance rates, as 0,0.7")
      ->delimiter(',')
      ->type_name("X")
      ->excludes("--streams", "--step", "--top");
  add_number(app, "-r,--repetitions", bench.repetitions, 1, 10000, "Timed runs (default 5)");
  add_choice(
      app, "-o,--output", bench.format,
      {{"md", ReportFormat::markdown}, {"json", ReportFormat::json}, {"csv", ReportFormat::csv}},
      "Format (default md)");
  add_all_layers_flag(app, bench.load);
  add_device_flags(app, bench.load);
  add_list(app, "-t,--threads", bench.threads, 0, max_threads, "CPU threads; 0 is auto");
  add_list(app, "-b,--batch-size", bench.batches, 0, max_batch,
           "Most tokens in a batch; 0 is auto");
  add_list(app, "--ubatch-size", bench.batches, 0, max_batch, "Also -ub. Takes the place of -b");
  add_comparison_flags(app, bench);
  add_image_budget_flag(app, bench.image_tokens);
  app.get_option("--image-tokens")
      ->description("Time an image of this many tokens, from its pixels to the first token");
  add_number(app, "--audio-seconds", bench.audio_seconds, 1, Audio::max_seconds,
             "Time an audio clip of this length, from its samples to the first token")
      ->excludes("--image-tokens");
  for (const char* flag : {"--image-tokens", "--audio-seconds"})
    app.get_option(flag)->excludes("--ladder", "--sweep", "--peer", "--n-prompt", "--n-gen",
                                   "--n-depth", "--streams", "--step", "--top", "--accept");
  app.add_flag("--profile", bench.profile, "Show where a step's time goes, op by op")
      ->excludes("--ladder", "--sweep", "--peer", "--accept", "--image-tokens", "--audio-seconds");
  app.parse_complete_callback([&app, &bench] { validate_flags(app, bench); });
}

}  // namespace carat::cli
