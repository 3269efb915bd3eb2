#include "examples/carat/check/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <string_view>

#include "carat/sequence.h"
#include "examples/carat/check/metrics.h"
#include "examples/carat/check/reference.h"
#include "examples/carat/cli/median.h"

namespace carat::check {
namespace {

/// The engine may be this many times further from the reference than rounding alone takes it.
constexpr double rounding_multiple = 3;
/// Added to each limit, for f32 sums that are taken in another order.
constexpr double summation_error = 1e-4;
/// A router nearly ties if its last chosen expert leads the next by less than this many times the
/// root mean square change that rounding makes in the scores.
constexpr double tie_multiple = 6;

double limit_for(double rounding_error) {
  return rounding_multiple * rounding_error + summation_error;
}

constexpr int page_tokens = 64;

/// Positions whose logits are compared. The tokens before them are prefilled without logits.
struct Passage {
  int begin = 0;
  int end = 0;
  bool is_decoded = false;  ///< one token at a time, and not in one batch
};

/// The short text is the first two passages, and ends just past the first page edge.
constexpr std::size_t short_text_passages = 2;
constexpr int short_text_tokens = page_tokens + 4;

std::vector<Passage> plan_passages(const gguf::File& file) {
  // The published windows are 512 and 1,024. Reaching the edge of a huge one would take hours.
  const int window = std::clamp(file.get<int>("gemma4.attention.sliding_window"), 8, 4096);
  // Here the first sliding page has left the window, and a new page may take its memory.
  const int reuse = (window + 2 * page_tokens - 1) / page_tokens * page_tokens;
  return {{page_tokens - 16, page_tokens - 4, false},
          {page_tokens - 4, short_text_tokens, true},
          {window - 8, window + 8, false},
          {window - 4, window + 4, true},
          {reuse - 4, reuse + 4, true}};
}

std::span<const float> row_of(const Matrix& matrix, Eigen::Index row) {
  return {&matrix(row, 0), static_cast<std::size_t>(matrix.cols())};
}

void set_rows(Matrix& matrix, std::span<const int> rows, const Matrix& values) {
  for (int i = 0; i < values.rows(); ++i) matrix.row(rows[i]) = values.row(i);
}

/// Returns where a value is in a sorted list.
std::optional<int> index_of(const std::vector<int>& sorted, int value) {
  const auto found = std::ranges::lower_bound(sorted, value);
  if (found == sorted.end() || *found != value) return {};
  return found - sorted.begin();
}

/// Returns the root mean square of each column, which is never quite 0.
Eigen::RowVectorXf channel_sizes(const Matrix& rows) {
  return (rows.colwise().norm() / std::sqrt(rows.rows())).cwiseMax(1e-20F);
}

/// Whether rounding could change which experts the router chooses.
bool nearly_ties(Eigen::RowVectorXf scores, const Eigen::RowVectorXf& rounded, int used) {
  if (used == scores.size()) return false;
  const double noise = (rounded - scores).norm() / std::sqrt(scores.size());
  std::sort(scores.begin(), scores.end(), std::greater());
  return scores[used - 1] - scores[used] < tie_multiple * noise;
}

/// What the reference says of one layer.
struct ExpectedLayer {
  /// Returns the relative error of a position's output. Each channel is measured against its own
  /// usual size, or else a trained model's few huge channels would hide all the others.
  double error_of(const Eigen::RowVectorXf& found, int position) const {
    const Eigen::RowVectorXf scaled = found.cwiseQuotient(channel_sizes);
    const Eigen::RowVectorXf expected = output.row(position).cwiseQuotient(channel_sizes);
    return relative_error(std::span(scaled.data(), scaled.size()),
                          std::span(expected.data(), expected.size()));
  }

  Matrix output;  ///< a row for each position
  Eigen::RowVectorXf channel_sizes;
  bool is_whole = false;      ///< if not, only the rows that get logits were computed
  std::set<int> judged = {};  ///< the compared positions, less those where the router nearly ties
  double limit = 0;
};

/// One key more or less among 512 changes a layer's output by less than rounding does. But the
/// reference knows the direction of that change, and along one direction rounding averages out.
struct WrongWindow {
  /// Adds the engine's error in one row of `shifts`.
  void add(int row, const Eigen::RowVectorXf& error) {
    along += error.cwiseQuotient(noise).dot(shifts.row(row).cwiseQuotient(noise));
    length += shifts.row(row).cwiseQuotient(noise).squaredNorm();
  }

  /// Whether the engine is nearer to this window than to the right one, by more than chance.
  bool fits() const { return length > least_shift * least_shift && along > length / 2; }

  /// In units of the noise. Chance would have to move the output by half of this.
  static constexpr double least_shift = 16;

  int layer = 0;
  int extra_window = 0;
  Matrix shifts;             ///< what it adds to the layer's output, for each compared position
  Eigen::RowVectorXf noise;  ///< the root mean square rounding error of each channel
  double along = 0;
  double length = 0;
};

/// Collects rows of logits into an Outcome.
struct LogitTally {
  void add(std::span<const float> found, std::span<const float> expected) {
    const Divergence divergence = divergences(expected, found, std::ssize(found)).front();
    kl += divergence.kl;
    same_tops += divergence.same_top ? 1 : 0;
    errors.push_back(relative_error(found, expected));
  }

  void report(Outcome& outcome) const {
    if (errors.empty()) return;
    outcome.positions = static_cast<int>(errors.size());
    outcome.kl = kl / outcome.positions;
    outcome.top1 = same_tops / outcome.positions;
    outcome.logit_error = cli::median(errors);
  }

  double kl = 0;
  double same_tops = 0;
  std::vector<double> errors;
};

}  // namespace

struct Checker::State {
  void choose_positions();
  void run_reference(FileWeights& weights, Precision precision,
                     const std::function<void(int, int)>& on_progress);

  /// Feeds the passages. `on_feed` is told whether the next tokens are decoded, and `on_logits`
  /// gets each row of logits with its index in `scored`.
  void run_engine(const Model& model, std::span<const Passage> chosen,
                  const std::function<void(bool is_decoded)>& on_feed,
                  const std::function<void(int, std::span<const float>)>& on_logits) const;

  std::vector<Token> tokens;
  std::vector<Passage> passages;
  std::vector<int> scored;    ///< the positions whose logits are compared
  std::vector<int> compared;  ///< the positions whose layers are compared: those and a few more

  std::vector<ExpectedLayer> layers;
  std::vector<WrongWindow> wrong_windows;  ///< of the first sliding-window layer
  double head_limit = 0;
  Matrix logits;  ///< a row for each of `scored`
  Outcome rounding;
};

void Checker::State::choose_positions() {
  std::set<int> positions;
  for (const Passage& passage : passages) {
    for (int position = passage.begin; position < passage.end; ++position)
      positions.insert(position);
  }
  scored.assign(positions.begin(), positions.end());
  // Long batches run on other kernels than short ones, so some of their rows are compared too. The
  // first two positions have the largest outliers.
  constexpr int samples = 12;
  positions.insert(0);
  for (int i = 0; i < samples; ++i) positions.insert(1 + i * std::ssize(tokens) / samples);
  compared.assign(positions.begin(), positions.end());
}

void Checker::State::run_reference(FileWeights& weights, Precision precision,
                                   const std::function<void(int, int)>& on_progress) {
  Reference exact(weights, tokens, Precision::exact);
  // This one takes each layer's input from `exact`, and so shows what rounding does in one layer.
  Reference corrected(weights, tokens, precision);
  // This one keeps its errors from layer to layer. That needs a whole pass, so it gets a short
  // text.
  Reference drifting(weights, std::span(tokens).first(short_text_tokens), precision);
  const int length = static_cast<int>(tokens.size());
  std::vector<int> all(length);
  std::iota(all.begin(), all.end(), 0);
  const auto in_short_text = [](const std::vector<int>& sorted) {
    return std::span(sorted.begin(), std::ranges::lower_bound(sorted, short_text_tokens));
  };
  const auto require_finite = [&](const Matrix& values, std::string_view where) {
    if (values.allFinite()) return;
    throw Error(
        fmt::format("{}: even the reference's values are not finite {}: the file is damaged",
                    weights.file().path().string(), where));
  };

  Matrix x = exact.embedding();
  Matrix drifted = drifting.embedding();
  for (int l = 0; l < exact.layer_count(); ++l) {
    // Once the last keys and values are stored, only the positions that get logits matter.
    const bool is_whole = l + 1 < exact.kv_layers();
    const std::vector<int>& computed = is_whole ? all : scored;
    const std::vector<int>& sampled = is_whole ? compared : scored;
    const Matrix rounded = corrected.layer(l, x, sampled);
    if (is_whole && exact.is_sliding(l) && wrong_windows.empty()) {
      const Matrix right = exact.layer(l, x, compared);
      const Eigen::RowVectorXf noise =
          channel_sizes(rounded - right) + summation_error * channel_sizes(right);
      for (const int extra : {-1, 1}) {
        wrong_windows.push_back({l, extra, exact.layer(l, x, compared, extra) - right, noise});
      }
    }
    set_rows(x, computed, exact.layer(l, x, computed));
    set_rows(drifted, in_short_text(computed), drifting.layer(l, drifted, in_short_text(computed)));
    require_finite(x, fmt::format("after layer {}", l));

    ExpectedLayer& layer =
        layers.emplace_back(ExpectedLayer{x, channel_sizes(select_rows(x, sampled)), is_whole});
    double worst = 0;
    for (int i = 0; i < std::ssize(sampled); ++i) {
      const int position = sampled[i];
      if (exact.experts_used() > 0 &&
          nearly_ties(exact.router_scores().row(is_whole ? position : i),
                      corrected.router_scores().row(i), exact.experts_used()))
        continue;
      layer.judged.insert(position);
      worst = std::max(worst, layer.error_of(rounded.row(i), position));
    }
    layer.limit = limit_for(worst);
    if (on_progress) on_progress(length * (l + 1) / (exact.layer_count() + 1), length);
  }

  logits = exact.logits(select_rows(x, scored));
  require_finite(logits, "in the logits");
  // The LM head is the largest matrix, so both rounded references go through it together.
  const std::span<const int> early = in_short_text(scored);
  const Eigen::Index count = std::ssize(early);
  Matrix last(2 * count, x.cols());
  last << select_rows(x, early), select_rows(drifted, early);
  const Matrix rounded = drifting.logits(last);
  LogitTally head_alone;
  LogitTally end_to_end;
  for (int i = 0; i < count; ++i) {
    head_alone.add(row_of(rounded, i), row_of(logits, i));
    end_to_end.add(row_of(rounded, count + i), row_of(logits, i));
  }
  head_limit = limit_for(std::ranges::max(head_alone.errors));
  end_to_end.report(rounding);
}

void Checker::State::run_engine(
    const Model& model, std::span<const Passage> chosen,
    const std::function<void(bool is_decoded)>& on_feed,
    const std::function<void(int, std::span<const float>)>& on_logits) const {
  const std::span<const Token> text = tokens;
  Sequence sequence(model);
  for (const auto& [begin, end, is_decoded] : chosen) {
    const int held = std::min(begin, static_cast<int>(sequence.tokens().size()));
    sequence.rewind(held);
    on_feed(false);
    sequence.feed(text.subspan(held, begin - held), Logits::none);

    on_feed(is_decoded);
    const int step = is_decoded ? 1 : end - begin;
    for (int first = begin; first < end; first += step) {
      sequence.feed(text.subspan(first, step), Logits::all);
      for (int i = 0; i < step; ++i) {
        on_logits(index_of(scored, first + i).value(),
                  sequence.logits().subspan(i * logits.cols(), logits.cols()));
      }
    }
  }
}

int text_length(const std::filesystem::path& path) {
  return plan_passages(gguf::File(path)).back().end;
}

Checker::Checker(const std::filesystem::path& path, std::vector<Token> tokens, int threads,
                 CacheType cache_type, const std::function<void(int done, int total)>& on_progress)
    : state_(std::make_unique<State>()) {
  FileWeights weights(path, threads);
  state_->tokens = std::move(tokens);
  state_->passages = plan_passages(weights.file());
  state_->choose_positions();
  state_->run_reference(
      weights, cache_type == CacheType::q8_0 ? Precision::rounded_q8_cache : Precision::rounded,
      on_progress);
}

Checker::~Checker() = default;

Outcome Checker::rounding() const { return state_->rounding; }

Outcomes Checker::check(const Load& load, bool short_text) const {
  const State& state = *state_;
  const auto passages =
      std::span(state.passages).first(short_text ? short_text_passages : state.passages.size());
  Outcomes outcomes;
  for (const ExpectedLayer& layer : state.layers)
    outcomes.prefill.layers.push_back({.limit = layer.limit});
  outcomes.prefill.layers.push_back({.limit = state.head_limit});
  outcomes.prefill.logit_limit = limit_for(state.rounding.logit_error);
  outcomes.decode = outcomes.prefill;

  bool is_decoding = false;
  const auto on_feed = [&](bool is_decoded) { is_decoding = is_decoded; };
  const auto record = [&](std::size_t layer, int position, double error) {
    LayerError& worst = (is_decoding ? outcomes.decode : outcomes.prefill).layers[layer];
    if (error > worst.error) worst = {position, error, worst.limit};
  };
  std::array wrong_windows = {state.wrong_windows, state.wrong_windows};
  const auto compare_and_correct = [&](int l, int position, std::span<float> found) {
    const ExpectedLayer& layer = state.layers[l];
    if (layer.judged.contains(position)) {
      const Eigen::Map<Eigen::RowVectorXf> row(found.data(), std::ssize(found));
      record(l, position, layer.error_of(row, position));
      for (WrongWindow& window : wrong_windows[is_decoding]) {
        if (window.layer == l)
          window.add(index_of(state.compared, position).value(), row - layer.output.row(position));
      }
    }
    if (layer.is_whole || index_of(state.scored, position))
      std::ranges::copy(row_of(layer.output, position), found.begin());
  };
  const auto compare_head = [&](int row, std::span<const float> found) {
    record(state.layers.size(), state.scored[row],
           relative_error(found, row_of(state.logits, row)));
  };
  std::array<LogitTally, 2> tallies;
  const auto compare_logits = [&](int row, std::span<const float> found) {
    tallies[is_decoding].add(found, row_of(state.logits, row));
  };

  // A model that does not load is not a fault of the kernels, so that error goes to the caller.
  const auto run = [&](const Model& model, const auto& on_logits) {
    outcomes.backend = model.backend();
    outcomes.info = model.info();
    try {
      state.run_engine(model, passages, on_feed, on_logits);
    } catch (const Error& error) {
      outcomes.prefill.failure = outcomes.decode.failure = error.what();
    }
  };
  run(load(compare_and_correct), compare_head);
  // After an error a GPU may refuse all further work.
  if (outcomes.prefill.failure.empty()) run(load({}), compare_logits);
  for (const bool is_decoded : {false, true}) {
    Outcome& outcome = is_decoded ? outcomes.decode : outcomes.prefill;
    tallies[is_decoded].report(outcome);
    for (const WrongWindow& window : wrong_windows[is_decoded]) {
      if (window.fits()) outcome.layers[window.layer].extra_window = window.extra_window;
    }
  }
  return outcomes;
}

std::optional<int> Outcome::first_departure() const {
  const auto departs = [](const LayerError& layer) {
    return layer.error > layer.limit || layer.extra_window != 0;
  };
  const auto found = std::ranges::find_if(layers, departs);
  if (found == layers.end()) return {};
  return found - layers.begin();
}

}  // namespace carat::check
