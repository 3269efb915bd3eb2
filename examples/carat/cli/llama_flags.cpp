#include "examples/carat/cli/llama_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "examples/carat/cli/command.h"
#include "examples/carat/cli/strings.h"

namespace carat::cli {
namespace {

enum class FlagAction { becomes, passed_over, refused };

/// What to do with some flags of llama.cpp. The first rule that matches is followed. One that
/// needs a flag which the command lacks is skipped, and one for `any` value or `none` never
/// overrides a flag of the command's own.
struct FlagRule {
  std::string_view flags;
  /// The values that it matches, each a word, a number or a range of numbers. Case and white space
  /// do not matter.
  std::string_view values;
  FlagAction action;
  /// What they become, where `$` is the value, or why they are refused.
  std::string_view text = {};
};

constexpr std::string_view none;
constexpr std::string_view any = "*";
constexpr std::string_view on = "on true enabled 1";
constexpr std::string_view off = "off false disabled 0";

constexpr FlagAction becomes = FlagAction::becomes;
constexpr FlagAction passed_over = FlagAction::passed_over;
constexpr FlagAction refused = FlagAction::refused;

// clang-format off
constexpr FlagRule flag_rules[] = {
    {"--usage", none, becomes, "--help"},

    // The model and its companions
    {"-hf -hfr", any, becomes, "--hf-repo $"},
    {"-hff", any, becomes, "--hf-file $"},
    {"-hft", any, becomes, "--hf-token $"},
    {"-md --spec-draft-model", any, becomes, "--model-draft $"},
    {"-mm", any, becomes, "--mmproj $"},
    {"--no-mmproj-auto", none, becomes, "--no-mmproj"},
    {"--image-max-tokens", "1..139", becomes, "--image-tokens 70"},
    {"--image-max-tokens", "140..279", becomes, "--image-tokens 140"},
    {"--image-max-tokens", "280..559 -1", becomes, "--image-tokens 280"},
    {"--image-max-tokens", "560..1119", becomes, "--image-tokens 560"},
    {"--image-max-tokens", "1120..", becomes, "--image-tokens 1120"},
    {"--mmproj-auto --mmproj-offload --no-mmproj-offload", none, passed_over},
    {"--image-min-tokens --mtmd-batch-max-tokens", any, passed_over},
    {"-mu --model-url -mmu --mmproj-url -dr --docker-repo", any, refused,
     "carat downloads only from Hugging Face, with -hf"},
    {"-hfd -hfrd --hf-repo-draft --spec-draft-hf", any, refused,
     "carat fetches a model's own drafter with it; name another with -md"},

    // Devices and memory
    {"-ngl --gpu-layers --n-gpu-layers", "all", becomes, "--n-gpu-layers 999"},
    {"-ngl --gpu-layers --n-gpu-layers", "auto", becomes, "--n-gpu-layers -1"},
    {"-ngl", any, becomes, "--n-gpu-layers $"},
    {"-ncmoe", any, becomes, "--n-cpu-moe $"},
    {"-cmoe --cpu-moe", none, becomes, "--n-cpu-moe 999"},
    {"-ot --override-tensor", R"(exps=cpu .ffn_.*_exps.=cpu \.ffn_.*_exps\.=cpu ffn_.*_exps=cpu)",
     becomes, "--n-cpu-moe 999"},
    {"-ot --override-tensor", any, refused, "carat places tensors itself; see -ngl and -ncmoe"},
    {"-dev --device", "none", becomes, "--device cpu"},
    {"-dev --device", "cuda0", becomes, "--device cuda"},
    {"-dev", any, becomes, "--device $"},
    {"-mg --main-gpu", "0", passed_over},
    {"-ts --tensor-split", "0 1", passed_over},
    {"-sm --split-mode", any, passed_over},
    {"-mg --main-gpu -ts --tensor-split -rpc --rpc", any, refused,
     "carat uses one GPU, which CUDA_VISIBLE_DEVICES chooses"},
    {"-ctk", any, becomes, "--cache-type-k $"},
    {"-ctv", any, becomes, "--cache-type-v $"},
    {"-ub", any, becomes, "--ubatch-size $"},
    {"-t --threads", "-1", becomes, "--threads 0"},
    {"-nopo --no-op-offload", "1", becomes, "--no-op-offload"},
    {"-nopo --no-op-offload -nkvo --no-kv-offload", "0", passed_over},
    {"-nkvo --no-kv-offload", none, refused, "a layer's KV cache is always with its attention"},
    {"-fa --flash-attn -fit --fit --mmap -mmp -dio --direct-io --no-host", any, passed_over},
    {"-fa --flash-attn -fit --fit --mmap --no-mmap --mlock -dio --direct-io -ndio --no-direct-io "
     "--no-host --op-offload -kvo --kv-offload -kvu --kv-unified -no-kvu --no-kv-unified "
     "--swa-full --repack -nr --no-repack --check-tensors --warmup --no-warmup -bs "
     "--backend-sampling --no-context-shift", none, passed_over},
    {"-fitt --fit-target -fitc --fit-ctx -lm --load-mode --numa -dt --defrag-thold -ctxcp "
     "--ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step -cram --cache-ram --keep -tb "
     "--threads-batch -C --cpu-mask -Cb --cpu-mask-batch -Cr --cpu-range -Crb --cpu-range-batch "
     "--cpu-strict --cpu-strict-batch --prio --prio-batch --poll --poll-batch", any, passed_over},

    // Speculative decoding. carat tells the kind of drafter from its file.
    {"--spec-draft-n-max --draft-max --draft-n", "0..7", becomes, "--draft $"},
    {"--spec-draft-n-max --draft-max --draft-n", "8..", becomes, "--draft auto"},
    {"--spec-type", "none", becomes, "--draft off"},
    {"--spec-type", "draft-eagle3 draft-dflash draft-dspark", refused,
     "carat drafts with MTP, a smaller model or n-grams"},
    {"--spec-default -cmoed --cpu-moe-draft --spec-draft-cpu-moe --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling", none, passed_over},
    {"--spec-type --spec-draft-n-min --draft-min --draft-n-min --spec-draft-p-min --draft-p-min "
     "--spec-draft-p-split --draft-p-split -ngld --gpu-layers-draft --n-gpu-layers-draft "
     "--spec-draft-ngl -devd --device-draft --spec-draft-device -ncmoed --n-cpu-moe-draft "
     "--spec-draft-n-cpu-moe -otd --override-tensor-draft -ctkd --cache-type-k-draft "
     "--spec-draft-type-k -ctvd --cache-type-v-draft --spec-draft-type-v -td --threads-draft "
     "--spec-draft-threads -tbd --threads-batch-draft --spec-draft-threads-batch -cd "
     "--ctx-size-draft --spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match "
     "--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits -lcs --lookup-cache-static "
     "-lcd --lookup-cache-dynamic", any, passed_over},

    // Thinking and the chat template
    {"-rea --reasoning", on, becomes, "--think"},
    {"-rea --reasoning", off, becomes, "--think=false"},
    {"-rea --reasoning", "auto", becomes, "--think=false"},
    {"--reasoning-effort", "low medium high xhigh max", becomes, "--think"},
    {"--reasoning-effort", "none minimal default", becomes, "--think=false"},
    {"--chat-template-kwargs", R"({"enable_thinking":true})", becomes, "--think"},
    {"--chat-template-kwargs", R"({"enable_thinking":false})", becomes, "--think=false"},
    {"--reasoning-format", "auto deepseek", passed_over},
    {"--jinja --no-jinja --no-reasoning-preserve --no-skip-chat-parsing", none, passed_over},
    {"--chat-template --chat-template-file", any, refused, "Gemma 4's chat template is built in"},

    // Sampling. The samplers that carat lacks may be named with the values that turn them off.
    {"--temperature", any, becomes, "--temp $"},
    {"--predict", any, becomes, "--n-predict $"},
    {"-n --n-predict", "-2", becomes, "--n-predict -1"},
    {"--top-k", "-1", becomes, "--top-k 0"},
    {"--repeat-last-n", "-1", becomes, "--repeat-last-n 16777216"},
    {"-jf --json-schema-file", any, becomes, "--json-schema $"},
    {"--dry-multiplier --xtc-probability --mirostat --dynatemp-range", "0", passed_over},
    {"--typical --typical-p", "1", passed_over},
    {"--top-nsigma --top-n-sigma --adaptive-target", "-1", passed_over},
    {"-s --seed --dry-base --dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker "
     "--xtc-threshold --mirostat-lr --mirostat-ent --dynatemp-exp --adaptive-decay", any,
     passed_over},
    {"--grammar --grammar-file", any, refused, "carat takes a JSON Schema, with -j or a request"},

    // llama-cli
    {"-sys", any, becomes, "--system-prompt $"},
    {"-sysf", any, becomes, "--system-prompt-file $"},
    {"-st", none, becomes, "--single-turn"},
    {"-cnv -i --interactive -if --interactive-first", none, becomes, "--conversation"},
    {"-co --color --log-colors", any, passed_over},
    {"-co --color --log-colors -mli --multiline-input --simple-io --no-display-prompt --no-escape "
     "--show-timings --no-show-timings --perf --no-perf", none, passed_over},
    {"-no-cnv --no-conversation", none, refused,
     "chat always applies the chat template; serve has /v1/completions"},

    // llama-server
    {"-np --parallel", "-1", becomes, "--parallel 0"},
    {"-np", any, becomes, "--parallel $"},
    {"--cors-origins", any, becomes, "--allow-origin $"},
    {"--ui", none, becomes, "--webui"},
    {"--no-ui", none, becomes, "--no-webui"},
    {"-np --parallel --threads-http -to --timeout --sse-ping-interval --cache-reuse -sps "
     "--slot-prompt-similarity --tags", any, passed_over},
    {"-cb --cont-batching -nocb --no-cont-batching --metrics --slots --no-slots --props --ui "
     "--webui --no-ui --no-webui --cache-prompt --cache-idle-slots --no-cache-idle-slots -no-ag "
     "--no-agent", none, passed_over},
    {"--api-key-file", any, refused, "put the key in CARAT_API_KEY"},
    {"--ssl-key-file --ssl-cert-file", any, refused, "put a reverse proxy in front for TLS"},

    // llama-bench, and logs
    {"-embd --embeddings --delay", "0", passed_over},
    {"-pg", any, refused, "give the two lengths with -p and -n"},
    {"--progress -v --verbose --log-verbose --log-disable --log-prefix --no-log-prefix "
     "--log-timestamps --no-log-timestamps", none, passed_over},
    {"-lv --verbosity --log-verbosity", any, passed_over},

    // These would otherwise be read as -a, -f, -o or -p with a value joined to it.
    {"-ag -fitp -oe -ofreq -opt -pps -ptc", any, refused, "carat has no such flag"},
};
// clang-format on

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0; at < text.size(); at += words.back().size() + 1)
    words.push_back(text.substr(at, text.find(' ', at) - at));
  return words;
}

bool is_among(std::string_view given, std::string_view values) {
  std::string value = lower_case(given);
  std::erase_if(value, [](char c) { return is_one_of(c, " \t\r\n"); });
  const std::optional<double> number = to_number<double>(value);
  return std::ranges::any_of(words_of(values), [&](std::string_view word) {
    const std::size_t dots = word.find("..");
    const std::optional<double> least = to_number<double>(word.substr(0, dots));
    if (!number || !least) return word == value;
    if (dots == std::string_view::npos) return *number == *least;
    return *number >= *least &&
           *number <= to_number<double>(word.substr(dots + 2)).value_or(*number);
  });
}

bool starts_like_number(std::string_view text) {
  const std::size_t at = text.find_first_not_of("+-.");
  return at != std::string_view::npos && is_one_of(text[at], "0123456789");
}

struct TranslatedFlags {
  std::vector<std::string> arguments;
  std::vector<std::string> passed_over;
};

class FlagTranslator {
 public:
  FlagTranslator(std::span<const std::string> arguments, const FindFlag& find_flag)
      : rest_(arguments), find_flag_(find_flag) {}

  TranslatedFlags translate() && {
    while (!rest_.empty() && rest_.front() != "--") {
      const std::string& argument = take();
      if (argument.size() > 1 && argument.starts_with('-') && !starts_like_number(argument)) {
        translate_flag(argument);
      } else {
        result_.arguments.push_back(argument);
      }
    }
    result_.arguments.insert(result_.arguments.end(), rest_.begin(), rest_.end());
    return std::move(result_);
  }

 private:
  /// A flag as it was typed, and the value that it would have if it takes one.
  struct Typed {
    std::string flag;
    std::optional<std::string> value = {};
    bool is_joined = false;  ///< as in --flag=value
  };

  const std::string& take() { return std::exchange(rest_, rest_.subspan(1)).front(); }

  Typed read(const std::string& argument) const {
    Typed typed = {argument};
    if (argument.starts_with("--")) {
      const std::size_t equals = argument.find('=');
      if (equals != std::string::npos)
        typed = {argument.substr(0, equals), argument.substr(equals + 1), true};
      std::ranges::replace(typed.flag, '_', '-');  // llama.cpp also takes --top_k
    }
    if (!typed.is_joined && !rest_.empty()) typed.value = rest_.front();
    return typed;
  }

  void translate_flag(const std::string& argument) {
    const Typed typed = read(argument);
    const std::optional<FlagValue> own = find_flag_(typed.flag);
    const std::vector<const FlagRule*> rules = rules_for(typed.flag);
    const auto match = std::ranges::find_if(rules, [&](const FlagRule* rule) {
      return !(own && (rule->values == any || rule->values == none)) &&
             matches(*rule, typed, rules);
    });
    if (match != rules.end()) return follow(**match, typed);

    if (own) {
      result_.arguments.push_back(typed.is_joined ? typed.flag + '=' + *typed.value : typed.flag);
      if (own != FlagValue::none && typed.value && !typed.is_joined)
        result_.arguments.push_back(take());
    } else if (is_joined_short_flag(argument)) {
      result_.arguments.push_back(argument);
    } else {
      throw UsageError(fmt::format("{}: {}", typed.flag, complaint(typed, rules)));
    }
  }

  static bool is_named(const FlagRule& rule, std::string_view flag) {
    return std::ranges::count(words_of(rule.flags), flag) > 0;
  }

  /// Leaves out those that need a flag which the command lacks.
  std::vector<const FlagRule*> rules_for(std::string_view flag) const {
    std::vector<const FlagRule*> rules;
    for (const FlagRule& rule : flag_rules) {
      const std::string needed(rule.text.substr(0, rule.text.find_first_of(" =")));
      if (is_named(rule, flag) && (rule.action != becomes || find_flag_(needed)))
        rules.push_back(&rule);
    }
    return rules;
  }

  /// Where the value may be left out, as with -fa, what looks like a flag is not the value.
  static bool matches(const FlagRule& rule, const Typed& typed,
                      std::span<const FlagRule* const> rules) {
    if (rule.values == none) return !typed.is_joined;
    if (rule.values == any && rule.action == refused) return true;
    if (!typed.value) return false;
    if (rule.values != any) return is_among(*typed.value, rule.values);
    const bool is_optional = std::ranges::count(rules, none, &FlagRule::values) > 0;
    return !is_optional || !typed.value->starts_with('-');
  }

  void follow(const FlagRule& rule, const Typed& typed) {
    if (rule.action == refused) throw UsageError(fmt::format("{}: {}", typed.flag, rule.text));
    if (rule.values != none && !typed.is_joined) take();
    if (rule.action == passed_over) result_.passed_over.push_back(typed.flag);
    for (const std::string_view word : words_of(rule.text))
      result_.arguments.push_back(word == "$" ? typed.value.value_or("") : std::string(word));
  }

  /// Such as -c4096 or -mdemo. A flag of llama.cpp's is never one.
  bool is_joined_short_flag(const std::string& argument) const {
    const auto names_it = [&](const FlagRule& rule) { return is_named(rule, argument); };
    if (argument.starts_with("--") || std::ranges::any_of(flag_rules, names_it)) return false;
    const std::optional<FlagValue> value = find_flag_(argument.substr(0, 2));
    return value == FlagValue::text ||
           (value == FlagValue::number && starts_like_number(argument.substr(2)));
  }

  static std::string complaint(const Typed& typed, std::span<const FlagRule* const> rules) {
    if (rules.empty()) return "this command has no such flag";
    if (rules.front()->values == none) return "expected no value";
    if (!typed.value) return "expected a value";
    std::vector<std::string_view> values;
    for (const FlagRule* rule : rules) values.push_back(rule->values);
    return fmt::format("expected {}, found \"{}\"",
                       fmt::join(words_of(fmt::format("{}", fmt::join(values, " "))), " or "),
                       *typed.value);
  }

  std::span<const std::string> rest_;
  const FindFlag& find_flag_;
  TranslatedFlags result_;
};

}  // namespace

std::vector<std::string> translate_llama_flags(std::vector<std::string>& arguments,
                                               const FindFlag& find_flag) {
  TranslatedFlags result = FlagTranslator(arguments, find_flag).translate();
  arguments = std::move(result.arguments);
  return std::move(result.passed_over);
}

}  // namespace carat::cli
