#include "examples/carat/cli/flags.h"

#include <fmt/ranges.h>

#include <cstdlib>

#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

void add_sampling_flags(CLI::App& app, Sampling& sampling) {
  add_number(app, "--temp", sampling.temperature, 0.0F, 100.0F,
             "Temperature; 0 is greedy decoding (default: the file's, or 1)");
  add_number(app, "--top-k", sampling.top_k, 0, max_tokens,
             "Sample from the N likeliest tokens; 0 keeps all (default: the file's, or 64)");
  add_number(app, "--top-p", sampling.top_p, 0.0F, 1.0F,
             "Sample from the likeliest tokens that add up to X (default: the file's, or 0.95)");
  add_number(app, "--min-p", sampling.min_p, 0.0F, 1.0F,
             "Drop tokens below X times the top probability (default: the file's, or 0)");
  add_number(app, "--repeat-penalty", sampling.repeat_penalty, 0.01F, 100.0F,
             "Divides a recent token's logit (default 1)");
  add_number(app, "--presence-penalty", sampling.presence_penalty, -100.0F, 100.0F,
             "Subtracted once from a recent token's logit (default 0)");
  add_number(app, "--frequency-penalty", sampling.frequency_penalty, -100.0F, 100.0F,
             "Subtracted for each recent occurrence (default 0)");
  add_number(app, "--repeat-last-n", sampling.penalty_window, 0, max_tokens,
             "How many tokens count as recent (default 64)");
  add_number_or_none(app, "-s,--seed", sampling.seed, std::uint64_t{0}, UINT64_MAX,
                     "Makes answers repeatable (default -1: random)");
}

/// llama.cpp has a flag for the keys and one for the values. In carat they share a type.
void add_cache_type_flags(CLI::App& app, CacheType& type) {
  const auto add = [&](const std::string& flag, const std::string& other, const std::string& help) {
    const auto take = [&app, &type, flag, other](const std::string& name) {
      const CLI::results_t& others = app.get_option(other)->results();
      if (name != (others.empty() ? "f16" : others.back()))
        throw CLI::ValidationError(flag, "keys and values share a type, as in -ctk q8_0 -ctv q8_0");
      type = name == "q8_0" ? CacheType::q8_0 : CacheType::f16;
    };
    add_value(app, flag, "TYPE", take, help)->check(CLI::IsMember({"f16", "q8_0"}));
  };
  add("--cache-type-k", "--cache-type-v",
      "Also -ctk. The type of the KV cache's keys (default f16)");
  add("--cache-type-v", "--cache-type-k",
      "Also -ctv. The type of its values, which must be the same");
}

}  // namespace

std::size_t parse_size(const std::string& flag, const std::string& text) {
  constexpr double mebibyte = 1 << 20;
  const std::string size = lower_case(text);
  if (size.ends_with('m') || size.ends_with('g')) {
    const double amount = to_number<double>(size.substr(0, size.size() - 1)).value_or(0);
    const double mebibytes = size.ends_with('g') ? 1024 * amount : amount;
    if (mebibytes >= 1 && mebibytes < 1e9) return static_cast<std::size_t>(mebibytes * mebibyte);
  }
  throw CLI::ValidationError(
      flag, fmt::format("expected a size such as 1450M or 3.5G, found \"{}\"", text));
}

CLI::Option* add_value(CLI::App& app, const std::string& flag, const std::string& kind,
                       const std::function<void(const std::string&)>& take,
                       const std::string& help) {
  return app.add_option_function<std::string>(flag, take, help)->type_name(kind);
}

void add_list(CLI::App& app, const std::string& flag, std::vector<int>& target, int least, int most,
              const std::string& help) {
  const auto take = [=, &target](const std::vector<std::string>& items) {
    target.clear();
    for (const std::string& item : items) target.push_back(parse_number(flag, item, least, most));
  };
  const std::string described = fmt::format("{} (default {})", help, fmt::join(target, ","));
  app.add_option_function<std::vector<std::string>>(flag, take, described)
      ->delimiter(',')
      ->type_name("N");
}

CLI::Option* add_repository(CLI::App& app, const std::string& flag,
                            std::optional<hub::Reference>& target, const std::string& help) {
  const auto take = [=, &target](const std::string& text) {
    target = hub::parse_reference(text);
    if (target) return;
    throw CLI::ValidationError(
        flag, fmt::format("expected OWNER/NAME[:QUANT], {}, found \"{}\"", short_names, text));
  };
  return add_value(app, flag, "OWNER/NAME[:QUANT]", take, help);
}

void add_model_flags(CLI::App& app, ModelChoice& model) {
  auto* name =
      add_text(app, "-m,--model", "FILE", model.name,
               fmt::format("A GGUF file, an Ollama name, demo, {} (default e2b)", short_names));
  auto* repository =
      add_repository(app, "--hf-repo", model.repository, "Also -hf. A Hugging Face repository")
          ->excludes(name);
  // CLI11 takes flags in the order of their definitions, so this comes after the repository.
  const auto take_file = [&model](const std::string& file) {
    if (model.repository) model.repository->selector = file;
  };
  add_value(app, "--hf-file", "FILE", take_file, "Also -hff. The file in that repository")
      ->needs(repository);
  // The hub reads its settings from the environment, and no other thread has started yet.
  const auto take_token = [](const std::string& token) { setenv("HF_TOKEN", token.c_str(), 1); };
  add_value(app, "--hf-token", "TOKEN", take_token, "Also -hft. A token (default: HF_TOKEN)");
  app.add_flag_callback(
      "--offline", [] { setenv("HF_HUB_OFFLINE", "1", 1); }, "Use only what is already downloaded");
}

void add_companion_flags(CLI::App& app, Companions& companions) {
  add_text(app, "--model-draft", "FILE", companions.drafter,
           "Also -md. An MTP drafter or a smaller Gemma 4, for speculative decoding");
  const auto take_draft = [&companions](const std::string& text) {
    if (text == "auto") return;
    companions.draft = text == "off" ? 0 : to_number<int>(text).value_or(-1);
    if (companions.draft >= 0 && companions.draft <= max_draft) return;
    throw CLI::ValidationError(
        "--draft", fmt::format("expected auto, off or a whole number up to {}, found \"{}\"",
                               max_draft, text));
  };
  add_value(app, "--draft", "auto|off|N", take_draft,
            "Draft tokens in each step of speculative decoding (default auto: the fastest)");
  auto* mmproj =
      add_text(app, "--mmproj", "FILE", companions.mmproj,
               "The multimodal projector, for images and audio (default: the model's own)");
  app.add_flag("--no-mmproj", companions.no_mmproj,
               "Refuse images and audio, and never fetch an mmproj")
      ->excludes(mmproj);
}

void add_image_budget_flag(CLI::App& app, int& budget) {
  const std::string budgets = fmt::format("{}", fmt::join(Image::budgets, ", "));
  const auto take = [=, &budget](const std::string& text) {
    budget = to_number<int>(text).value_or(0);
    if (std::ranges::count(Image::budgets, budget) > 0) return;
    throw CLI::ValidationError("--image-tokens",
                               fmt::format("expected one of {}, found \"{}\"", budgets, text));
  };
  add_value(app, "--image-tokens", "N", take,
            fmt::format("Most tokens for an image: {} (default {})", budgets, budget));
}

void add_device_flags(CLI::App& app, LoadOptions& load) {
  load.on_notice = notify;
  add_choice(app, "--device", load.device,
             {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}},
             "Where the model runs (default auto)");
  add_text(app, "--isa", "NAME", load.isa,
           "CPU kernels: auto (the default), avx512, avx-vnni, avx2, neon, portable");
  add_text(app, "--gpu-isa", "NAME", load.gpu_isa,
           "GPU kernels: auto (the default), resident, mma, dp4a");
  add_number_or_none(app, "--n-gpu-layers,--gpu-layers", load.gpu_layers, 0, max_tokens,
                     "Also -ngl. Layers to offload to the GPU (default -1: what fits)");
  add_number(app, "--n-cpu-moe", load.cpu_expert_layers, 0, max_tokens,
             "Also -ncmoe. Keep the MoE experts of at least N layers on the CPU (default 0)");
  const auto take_vram = [&load](const std::string& text) {
    load.vram = parse_size("--vram", text);
  };
  add_value(app, "--vram", "SIZE", take_vram,
            "Most GPU memory to use, as 1450M or 3.5G (default: what is free)");
  add_number(app, "-c,--ctx-size", load.context, 0, max_tokens,
             "Tokens of context (default 0: the model's own, or what fits)");
  add_cache_type_flags(app, load.cache_type);
  CLI::Option* off = app.add_flag_callback(
      "--no-op-offload", [&load] { load.op_offload_batch = 0; },
      "Never stream the CPU's weights to the GPU for prefill");
  add_number(app, "--op-offload-batch", load.op_offload_batch, 1, max_batch,
             "Stream them for batches of N tokens or more (default: measured)")
      ->excludes(off);
}

void add_load_flags(CLI::App& app, LoadOptions& load) {
  add_device_flags(app, load);
  add_number(app, "-t,--threads", load.threads, 0, max_threads, "CPU threads (default 0: auto)");
  add_number(app, "-b,--batch-size", load.batch, 0, max_batch,
             "Most tokens in one prefill batch (default 0: auto)");
  const auto take_ubatch = [&load](const std::string& text) {
    const int size = parse_number("--ubatch-size", text, 0, max_batch);
    if (size > 0 && (load.batch == 0 || size < load.batch)) load.batch = size;
  };
  add_value(app, "--ubatch-size", "N", take_ubatch,
            "Also -ub. As -b; the smaller of the two holds");
}

void add_all_layers_flag(CLI::App& app, LoadOptions& load) {
  app.add_flag("--all-layers", load.all_layers,
               "Prefill with every layer, including the shared-KV ones, as other engines do");
}

void add_answer_flags(CLI::App& app, ChatOptions& options) {
  app.add_flag("--think", options.thinking,
               "Also --reasoning on. Let the model think before it answers");
  add_number_or_none(app, "--reasoning-budget", options.thinking_budget, 0, max_tokens,
                     "Most tokens of thought in an answer (default -1: no limit)");
  add_number_or_none(app, "-n,--n-predict", options.max_tokens, 1, max_tokens,
                     "Most tokens in an answer, with its thoughts (default -1: no limit)");
  add_sampling_flags(app, options.sampling);
}

}  // namespace carat::cli
