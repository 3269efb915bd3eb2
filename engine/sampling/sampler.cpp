#include "engine/sampling/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "kernels/cpu/top_k.h"

namespace carat {
namespace {

// Far past any useful setting, and small enough that no logit overflows.
constexpr float max_temperature = 1e6F;
constexpr float max_penalty = 100;
constexpr double negligible_share = 1e-4;  // a hundredth of what rounding does to a probability
constexpr int max_count = std::numeric_limits<int>::max();

template <typename T>
T checked(std::string_view name, T value, T min, T max) {
  if (value >= min && value <= max) return value;
  throw Error(fmt::format("{}: expected a value from {} to {}, found {}", name, min, max, value));
}

std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

Sampling resolve(Sampling s, const SamplingDefaults& defaults) {
  s.temperature =
      checked("temperature", s.temperature.value_or(defaults.temperature), 0.F, max_temperature);
  s.top_k = checked("top_k", s.top_k.value_or(defaults.top_k), 0, max_count);
  s.top_p = checked("top_p", s.top_p.value_or(defaults.top_p), 0.F, 1.F);
  s.min_p = checked("min_p", s.min_p.value_or(defaults.min_p), 0.F, 1.F);
  checked("repeat_penalty", s.repeat_penalty, 1 / max_penalty, max_penalty);
  checked("presence_penalty", s.presence_penalty, -max_penalty, max_penalty);
  checked("frequency_penalty", s.frequency_penalty, -max_penalty, max_penalty);
  checked("penalty_window", s.penalty_window, 0, max_count);
  for (const auto& [token, bias] : s.logit_bias)
    checked("logit_bias", bias, -max_penalty, max_penalty);
  std::stable_sort(s.logit_bias.begin(), s.logit_bias.end(),
                   [](LogitBias a, LogitBias b) { return a.token < b.token; });
  const auto same_token = [](LogitBias a, LogitBias b) { return a.token == b.token; };
  s.logit_bias.erase(std::unique(s.logit_bias.begin(), s.logit_bias.end(), same_token),
                     s.logit_bias.end());
  if (*s.temperature == 0) s.top_k = 1;
  if (!s.seed) s.seed = fresh_seed();
  return s;
}

/// The output function of SplitMix64.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// In [0, 1). SplitMix64's state is a counter, so it can go straight to any position.
double uniform(std::uint64_t seed, std::uint64_t position) {
  const std::uint64_t bits = scramble(scramble(seed) + (position + 1) * 0x9E3779B97F4A7C15);
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

[[noreturn]] void fail_not_finite(Token token, float logit) {
  throw Error(
      fmt::format("the logit of token {} is {}; the model's weights may be damaged", token, logit));
}

/// Stands in for the list 0, 1, 2, ...
struct EveryToken {
  Token operator[](std::size_t index) const { return static_cast<Token>(index); }
};

/// Fills `best` with the `count` highest logits of `tokens[0]` to `tokens[size - 1]`, best first.
template <typename Tokens>
void gather_best(std::span<const float> logits, Tokens tokens, std::size_t size, std::size_t count,
                 std::vector<kernels::TokenLogit>& best) {
  const auto entry = [=](std::size_t i) {
    return kernels::TokenLogit{tokens[i], logits[tokens[i]]};
  };
  int not_finite = 0;  // counted first, as a loop that cannot end early is vectorised
  for (std::size_t i = 0; i < size; ++i) not_finite += std::isfinite(entry(i).logit) ? 0 : 1;
  for (std::size_t i = 0; not_finite > 0 && i < size; ++i) {
    if (!std::isfinite(entry(i).logit)) fail_not_finite(tokens[i], entry(i).logit);
  }
  best.resize(std::min(count, size));
  if (best.empty()) return;
  kernels::cpu::top_k(static_cast<int>(size), entry, best);
  std::ranges::sort(best, kernels::cpu::ranks_above);
}

}  // namespace

void find_best(std::span<const float> logits, std::size_t count,
               std::vector<kernels::TokenLogit>& best) {
  gather_best(logits, EveryToken(), logits.size(), count, best);
}

SamplingDefaults SamplingDefaults::read(const gguf::File& file) {
  const auto take = [&]<typename T>(T& setting, std::string_view name, T min, T max) {
    const std::string key = fmt::format("general.sampling.{}", name);
    setting = checked(fmt::format("{}: key '{}'", file.path().string(), key),
                      file.get<T>(key, setting), min, max);
  };
  SamplingDefaults defaults;
  take(defaults.temperature, "temp", 0.F, max_temperature);
  take(defaults.top_k, "top_k", -1, max_count);
  take(defaults.top_p, "top_p", 0.F, 1.F);
  take(defaults.min_p, "min_p", 0.F, 1.F);
  defaults.top_k = std::max(defaults.top_k, 0);  // some files write "every token" as -1
  return defaults;
}

Sampler::Sampler(const Sampling& sampling, const SamplingDefaults& defaults,
                 std::span<const Token> suppressed)
    : settings_(resolve(sampling, defaults)), suppressed_(suppressed) {
  for (const auto& [token, bias] : settings_.logit_bias) {
    if (bias > 0) lifted_.push_back(token);
  }
}

int Sampler::candidates_needed() const {
  const std::size_t count = decisive_count();
  return lifted_.empty() && count <= kernels::max_candidates ? static_cast<int>(count) : 0;
}

Token Sampler::draw(std::span<const float> logits, std::span<const Token> history) {
  options_.clear();
  if (const std::size_t count = decisive_count(); count < logits.size()) {
    find_best(logits, count, best_);
    for (const auto& [token, logit] : best_) {
      if (!std::ranges::binary_search(lifted_, token)) options_.push_back({token, logit});
    }
    for (const Token token : lifted_) options_.push_back({token, logits[token]});
  } else {
    for (Token token = 0; token < std::ssize(logits); ++token) {
      if (!std::isfinite(logits[token])) fail_not_finite(token, logits[token]);
      options_.push_back({token, logits[token]});
    }
  }
  return choose(history);
}

Token Sampler::draw(std::span<const kernels::TokenLogit> best, std::span<const Token> history) {
  options_.clear();
  for (const kernels::TokenLogit& candidate : best) {
    if (!std::isfinite(candidate.logit)) fail_not_finite(candidate.token, candidate.logit);
    options_.push_back({candidate.token, candidate.logit});
  }
  return choose(history);
}

Token Sampler::draw_among(std::span<const float> logits, std::span<const Token> allowed,
                          std::span<const Token> history) {
  if (const std::size_t count = decisive_count(); count < allowed.size() && lifted_.empty()) {
    gather_best(logits, allowed, allowed.size(), count, best_);
    return draw(best_, history);
  }
  options_.clear();
  for (const Token token : allowed) options_.push_back({token, logits[token]});
  return choose(history);
}

std::optional<Token> Sampler::try_draw(std::span<const kernels::TokenLogit> best,
                                       const Filter& allows, std::span<const Token> history) {
  if (!lifted_.empty()) return {};
  const std::size_t enough = decisive_count();
  options_.clear();
  for (const auto& [token, logit] : best) {
    if (is_negligible(logit)) return choose(history);
    if (is_suppressed(token) || !allows(token)) continue;
    options_.push_back({token, logit});
    if (options_.size() == enough) return choose(history);
  }
  return {};
}

bool Sampler::better(const Option& a, const Option& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

bool Sampler::penalises() const {
  return settings_.penalty_window > 0 &&
         (settings_.repeat_penalty != 1 || settings_.presence_penalty != 0 ||
          settings_.frequency_penalty != 0);
}

/// Among this many of the best logits, `top_k` are neither suppressed, penalised nor biased, and
/// they beat all the rest that have no positive bias. No number will do if a penalty can lift a
/// token from anywhere in the row.
std::size_t Sampler::decisive_count() const {
  const bool lifts = settings_.repeat_penalty < 1 || settings_.presence_penalty < 0 ||
                     settings_.frequency_penalty < 0;
  if (*settings_.top_k == 0 || (penalises() && lifts)) return SIZE_MAX;
  return suppressed_.size() + (banned_ ? 1 : 0) + settings_.logit_bias.size() + *settings_.top_k +
         (penalises() ? settings_.penalty_window : 0);
}

bool Sampler::is_suppressed(Token token) const {
  return token == banned_ || std::ranges::binary_search(suppressed_, token);
}

/// Whether the options so far would outweigh any number of further ones that are no better than
/// this.
bool Sampler::is_negligible(float logit) const {
  if (options_.empty() || penalises() || !settings_.logit_bias.empty()) return false;
  if (*settings_.temperature == 0) return true;
  constexpr int any_vocabulary = 1 << 18;
  const int count = *settings_.top_k > 0 ? *settings_.top_k : any_vocabulary;
  return count * std::exp((logit - options_.front().logit) / *settings_.temperature) <
         negligible_share;
}

Token Sampler::choose(std::span<const Token> history) {
  std::erase_if(options_, [&](const Option& option) { return is_suppressed(option.token); });
  if (options_.empty()) throw Error("every token is suppressed");
  if (penalises()) penalise(history);
  if (!settings_.logit_bias.empty()) add_biases();
  // Sorting also makes what follows independent of how the options were gathered.
  if (*settings_.top_k > 0) keep_best(*settings_.top_k);
  if (options_.size() == 1) return options_.front().token;

  weigh();
  if (*settings_.top_p < 1) keep_nucleus();
  std::erase_if(options_, [&](const Option& option) {
    return option.weight < *settings_.min_p || option.weight == 0;
  });
  double remaining = uniform(*settings_.seed, history.size()) * total_weight();
  for (const Option& option : options_) {
    remaining -= option.weight;
    if (remaining < 0) return option.token;
  }
  return options_.back().token;  // only by rounding
}

void Sampler::penalise(std::span<const Token> history) {
  const auto window = history.last(std::min<std::size_t>(settings_.penalty_window, history.size()));
  recent_.assign(window.begin(), window.end());
  std::ranges::sort(recent_);
  const double repeat = settings_.repeat_penalty;
  for (Option& option : options_) {
    const auto [first, last] = std::equal_range(recent_.begin(), recent_.end(), option.token);
    if (first == last) continue;
    option.logit = option.logit > 0 ? option.logit / repeat : option.logit * repeat;
    option.logit -= settings_.presence_penalty +
                    settings_.frequency_penalty * static_cast<double>(last - first);
  }
}

void Sampler::add_biases() {
  const std::vector<LogitBias>& biases = settings_.logit_bias;
  for (Option& option : options_) {
    const auto found = std::ranges::lower_bound(biases, option.token, {}, &LogitBias::token);
    if (found != biases.end() && found->token == option.token) option.logit += found->bias;
  }
}

/// Leaves them sorted, best first.
void Sampler::keep_best(std::size_t count) {
  if (count < options_.size()) {
    const auto cut = options_.begin() + static_cast<std::ptrdiff_t>(count);
    std::nth_element(options_.begin(), cut, options_.end(), better);
    options_.erase(cut, options_.end());
  }
  if (!std::ranges::is_sorted(options_, better)) std::ranges::sort(options_, better);
}

void Sampler::weigh() {
  const double best = std::ranges::max(options_, {}, &Option::logit).logit;
  for (Option& option : options_) {
    option.weight = std::exp((option.logit - best) / *settings_.temperature);
  }
}

/// Keeps the fewest best options that make up `top_p` of the weight.
void Sampler::keep_nucleus() {
  const double total = total_weight();
  // Options this light weigh less, all together, than may be dropped. They need not be sorted.
  const double light = (1.0 - *settings_.top_p) * total / static_cast<double>(options_.size());
  std::erase_if(options_, [&](const Option& option) { return option.weight < light; });
  if (!std::ranges::is_sorted(options_, better)) std::ranges::sort(options_, better);

  std::size_t kept = 1;
  double weight = options_.front().weight;
  while (kept < options_.size() && weight < *settings_.top_p * total) {
    weight += options_[kept++].weight;
  }
  options_.resize(kept);
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Option& option : options_) total += option.weight;
  return total;
}

}  // namespace carat
