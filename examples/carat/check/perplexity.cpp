// llama-perplexity's method: the text is cut into chunks of one context, each chunk begins with BOS
// in place of its first token, and only the predictions made in its second half are scored.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "carat/sequence.h"
#include "examples/carat/check/check.h"
#include "examples/carat/check/metrics.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

constexpr int default_chunk_tokens = 512;
constexpr int least_chunk_tokens = 8;
/// As many rows of logits as the engine computes in one batch. Each takes 1 MiB.
constexpr int most_logit_rows = 64;

struct RunningMean {
  void add(double value) {
    sum += value;
    squares += value * value;
    ++count;
  }
  double mean() const { return sum / count; }
  double standard_error() const {
    return std::sqrt(std::max(0.0, squares / count - mean() * mean()) / (count - 1));
  }

  double sum = 0;
  double squares = 0;
  double count = 0;
};

/// One model on its way through the text.
struct Scorer {
  explicit Scorer(const Model& model) : sequence(model), threads(model.info().threads) {}

  /// Feeds the tokens, and scores the prediction that each makes of its target.
  void score(std::span<const Token> tokens, std::span<const Token> targets) {
    sequence.feed(tokens, Logits::all);
    for (const double value : check::negative_log_likelihoods(sequence.logits(), targets, threads))
      loss.add(value);
  }

  double perplexity() const { return std::exp(loss.mean()); }
  std::string estimate() const {
    return fmt::format("PPL = {:.4f} +/- {:.5f}", perplexity(),
                       perplexity() * loss.standard_error());
  }

  Sequence sequence;
  int threads;
  RunningMean loss;
};

/// How far one model's predictions are from another's.
struct Agreement {
  void add(const std::vector<check::Divergence>& divergences) {
    for (const check::Divergence& divergence : divergences) {
      kl.add(divergence.kl);
      same_top.add(divergence.same_top ? 100 : 0);
      largest_kl = std::max(largest_kl, divergence.kl);
    }
  }

  std::string summary() const {
    return fmt::format(
        "KL divergence: {:.6f} +/- {:.6f}, at most {:.6f}\nTop-1 agreement: {:.3f} +/- {:.3f} %\n",
        kl.mean(), kl.standard_error(), largest_kl, same_top.mean(), same_top.standard_error());
  }

  RunningMean kl;
  RunningMean same_top;
  double largest_kl = 0;
};

}  // namespace

std::vector<Token> read_tokens(const Tokenizer& tokenizer, const std::filesystem::path& path,
                               int least, std::string_view purpose) {
  std::string text = read_text(path);
  if (text.ends_with('\n')) text.pop_back();
  std::vector<Token> tokens = tokenizer.encode(text);
  tokens.insert(tokens.begin(), tokenizer.bos());
  if (std::ssize(tokens) < least) {
    throw Error(fmt::format("{}: expected at least {} tokens {}, found {}", path.string(), least,
                            purpose, tokens.size()));
  }
  return tokens;
}

void add_flags(CLI::App& app, PerplexityCommand& command) {
  add_model_flags(app, command.model);
  add_text(app, "-f,--file", "FILE", command.text, "The text to predict")->required();
  add_number_or_none(app, "--chunks", command.chunks, 1, max_tokens,
                     "Most chunks to score (default -1: all)");
  add_text(app, "--against", "FILE", command.against,
           "Another GGUF of the model, such as its BF16, to measure KL divergence from");
  add_load_flags(app, command.load);
  app.get_option("--ctx-size")->description("Tokens in each chunk of the text (default 512)");
}

void run(const PerplexityCommand& command) {
  LoadOptions load = command.load;
  if (load.context == 0) load.context = default_chunk_tokens;
  if (load.context < least_chunk_tokens) {
    throw Error(fmt::format("--ctx-size: expected at least {}, found {}", least_chunk_tokens,
                            load.context));
  }

  std::vector<std::filesystem::path> paths = {locate(command.model)};
  if (command.against) paths.push_back(locate({command.against, {}}));
  load.context = context_for(paths.front(), load.context);
  const int length = load.context;
  for (const auto& path : paths) Model::plan(path, {.device = Device::cpu, .context = length});
  const Tokenizer tokenizer = Tokenizer::load(paths.front());
  const std::string purpose = fmt::format("for two chunks of {} (see --ctx-size)", length);
  std::vector<Token> tokens = read_tokens(tokenizer, command.text, 2 * length, purpose);
  if (command.against) {
    const Tokenizer other = Tokenizer::load(paths.back());
    if (other.size() != tokenizer.size() || other.decode(tokens) != tokenizer.decode(tokens)) {
      throw Error(fmt::format("--against: {} has another vocabulary than {}", paths.back().string(),
                              paths.front().string()));
    }
  }

  std::vector<Scorer> scorers;
  scorers.reserve(paths.size());
  for (const auto& path : paths) {
    scorers.emplace_back(Model::load(path, load));
    load.cache_type = CacheType::f16;  // so that --against can show what an 8-bit cache loses
  }
  const int chunks = std::min<int>(command.chunks.value_or(max_tokens), tokens.size() / length);
  const int step = load.batch > 0 ? std::min(load.batch, most_logit_rows) : most_logit_rows;
  Agreement agreement;
  ProgressBar bar("Scoring", ProgressBar::Unit::tokens);
  for (int index = 0; index < chunks; ++index) {
    const std::span chunk = std::span(tokens).subspan(index * length, length);
    chunk.front() = tokenizer.bos();
    for (Scorer& scorer : scorers) {
      scorer.sequence.rewind(0);
      scorer.sequence.feed(chunk.first(length / 2), Logits::none);
    }
    for (int first = length / 2; first < length - 1; first += step) {
      const int count = std::min(step, length - 1 - first);
      for (Scorer& scorer : scorers)
        scorer.score(chunk.subspan(first, count), chunk.subspan(first + 1, count));
      if (command.against) {
        agreement.add(check::divergences(scorers[1].sequence.logits(), scorers[0].sequence.logits(),
                                         tokenizer.size(), scorers[0].threads));
      }
      bar.update(index * length + first + count, chunks * length);
    }
    bar.clear();
    write(stdout, fmt::format("[{}]{:.4f}\n", index + 1, scorers[0].perplexity()));
  }

  write(stdout, fmt::format("Final estimate: {}\n", scorers[0].estimate()));
  if (!command.against) return;
  write(stdout, fmt::format("Against {}: {}\n{}", printable_line(paths.back().string()),
                            scorers[1].estimate(), agreement.summary()));
}

}  // namespace carat::cli
