#include "engine/sampling/speculative/speculation.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace carat {
namespace {

// A smaller gain is within the error of the estimates.
constexpr double least_gain = 1.03;
// An answer is expected to go on for as long as it has so far, and at least for this many tokens.
constexpr int least_horizon = 64;

}  // namespace

int best_length(const DraftEstimate& prospect, const StepCosts& costs, int streams, int horizon) {
  int best = 0;
  double least_seconds = costs.step_seconds(streams) / least_gain;
  double all_right = 1;
  double tokens = 1;
  for (int length = 1; length <= prospect.most; ++length) {
    all_right *= prospect.chances[length - 1];
    tokens += all_right;
    const double step = costs.step_seconds(streams * (length + 1));
    const double seconds =
        (step + length * prospect.token_seconds) / tokens + prospect.backlog_seconds / horizon;
    if (seconds >= least_seconds) continue;
    least_seconds = seconds;
    best = length;
  }
  return best;
}

Speculation::Speculation(std::unique_ptr<Drafter> drafter, std::optional<int> length)
    : drafter_(std::move(drafter)), fixed_length_(length), chunks_(1) {
  if (length && (*length < 0 || *length > max_draft))
    throw Error(fmt::format("draft: expected 0 to {}, found {}", max_draft, *length));
}

bool Speculation::plan(Stream& stream, int streams, int most, int generated) {
  most = std::min(most, fixed_length_.value_or(max_draft));
  // A prompt's last token goes without a draft, which would change how its batch is rounded.
  if (generated == 0 && fixed_length_ != 0) drafter_->prepare(stream.tokens());
  if (generated == 0 || most <= 0 || stream.lacking() != 1) return false;

  const StepCosts costs = stream.runtime().batcher().costs(Pass::model);
  DraftEstimate prospect = drafter_->look(stream, streams);
  prospect.most = std::min(prospect.most, most);

  stream_ = &stream;
  length_ = fixed_length_ ? prospect.most : choose(prospect, costs, streams, generated);
  return length_ > 0;
}

int Speculation::choose(const DraftEstimate& prospect, const StepCosts& costs, int streams,
                        int generated) {
  const int length = best_length(prospect, costs, streams, std::max(generated, least_horizon));
  if (length > 0 || prospect.trial_share == 0) return length;

  const double step = costs.step_seconds(streams);
  savings_ += prospect.trial_share * step;
  const double trial =
      costs.step_seconds(2 * streams) - step + prospect.token_seconds + prospect.backlog_seconds;
  if (savings_ <= trial) return 0;
  savings_ = 0;
  return 1;
}

void Speculation::write(std::span<Speculation* const> planned) {
  while (std::ranges::any_of(planned, &Speculation::is_writing)) {
    Batcher* const batcher = planned.front()->drafter_->batcher();
    std::vector<Chunk>& chunks = planned.front()->chunks_;
    chunks.assign(planned.size(), {});
    if (batcher != nullptr) {
      Room room = batcher->room();
      for (std::size_t i = 0; i < planned.size(); ++i) {
        if (planned[i]->is_writing())
          chunks[i] = planned[i]->drafter_->ask(*planned[i]->stream_, room);
        room.take(chunks[i]);
      }
      batcher->compute(chunks);
    }

    for (std::size_t i = 0; i < planned.size(); ++i) {
      Speculation& each = *planned[i];
      if (!each.is_writing()) continue;
      if (const std::optional<Token> token = each.drafter_->answer(*each.stream_, chunks[i])) {
        each.stream_->guess(*token);
        ++each.drafted_;
      } else {
        each.length_ = 0;
      }
    }
  }
}

void Speculation::learn(bool was_right) {
  drafter_->learn(was_right);
  if (was_right) ++accepted_;
}

void Speculation::report(Statistics& statistics) const {
  statistics.drafted_tokens = drafted_;
  statistics.accepted_tokens = accepted_;
}

}  // namespace carat
