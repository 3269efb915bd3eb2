#include "engine/sampling/speculative/mtp_drafter.h"

#include <cmath>
#include <numeric>

namespace carat {

MtpDrafter::MtpDrafter(Runtime& runtime, const Weights& weights)
    : runtime_(runtime), weights_(weights), hidden_(runtime.width()) {}

DraftEstimate MtpDrafter::look(Stream& stream, int streams) {
  if (stream.hidden(stream.size() - 2).empty()) return {};
  return DraftEstimate::of_model(odds_,
                                 runtime_.batcher().costs(Pass::assistant).step_seconds(streams));
}

/// Every token of a draft stands at the position of the stream's last, and sees only the cache.
Chunk MtpDrafter::ask(Stream& stream, Room /*room*/) {
  if (stream.draft().empty()) normalise(stream.hidden(stream.size() - 2));
  return {.tokens = stream.with_draft().last(1),
          .position = stream.size() - 1,
          .tables = stream.pages().tables(),
          .num_outputs = 1,
          .candidates = {&best_, 1},
          .hidden = hidden_,
          .pass = Pass::assistant,
          .vectors = hidden_};
}

std::optional<Token> MtpDrafter::answer(Stream& /*stream*/, const Chunk& /*chunk*/) {
  return best_.token;
}

/// The model's last norm is part of its head, which keeps the result to itself.
void MtpDrafter::normalise(std::span<const float> state) {
  const float squares = std::transform_reduce(state.begin(), state.end(), state.begin(), 0.0F);
  const float factor =
      1 / std::sqrt(squares / static_cast<float>(state.size()) + weights_.shape.epsilon);
  for (std::size_t i = 0; i < state.size(); ++i)
    hidden_[i] = state[i] * factor * weights_.output_norm[i];
}

}  // namespace carat
