#include "engine/sampling/grammar/constraint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

namespace carat {
namespace {

constexpr std::size_t max_cached_tokens = 1 << 19;

// All the answers of a batch wait while one's matcher works, so its work is rationed. The
// allowance pays for a few new states of hundreds of parses, and the credit covers a burst.
constexpr std::int64_t allowance_per_token = 1 << 14;
constexpr std::int64_t max_credit = 1 << 19;
constexpr std::int64_t credit_after_overdraft = 1 << 16;
constexpr int fewest_parses = 4;

// After this much work the matcher forgets the states that it has left, which bounds its memory.
constexpr std::int64_t max_remembered_work = 1 << 18;

}  // namespace

Constraint::Constraint(const ChatFormat& format, std::span<const Token> prompt,
                       const ChatOptions& options, int max_tokens)
    : trie_(format.vocabulary().trie()),
      markers_(format.markers()),
      special_symbols_{{markers_.quote, symbols::quote},
                       {markers_.call_begin, symbols::call_begin},
                       {markers_.call_end, symbols::call_end},
                       {markers_.channel_begin, symbols::channel_begin},
                       {markers_.channel_end, symbols::channel_end}},
      in_thought_(format.ends_in_thought(prompt)),
      // A thought that took all the tokens would leave none for the answer that was promised.
      thought_budget_(is_structured(options) && options.thinking ? max_tokens / 2
                                                                 : std::numeric_limits<int>::max()),
      grammar_(AnswerGrammar::of(options)),
      matcher_(grammar_->grammar, in_thought_ ? grammar_->answer_in_thought : grammar_->answer),
      work_limit_(max_credit) {
  for (const Token token : format.vocabulary().end_tokens())
    special_symbols_.emplace_back(token, symbols::end);
}

std::span<const Token> Constraint::allowed() {
  if (must_end_thought()) return {&markers_.channel_end, 1};
  if (const auto known = allowed_.find(state_); known != allowed_.end()) return known->second;
  if (allowed_count_ > max_cached_tokens) {
    allowed_.clear();
    allowed_count_ = 0;
  }
  std::vector<Token> tokens;
  while (!find_allowed(tokens)) follow_fewer_parses();
  allowed_count_ += tokens.size();
  return allowed_[state_] = std::move(tokens);
}

/// Walks the trie, and skips the subtree under each byte that the grammar forbids. Returns false
/// if it gives up because that takes too much work.
bool Constraint::find_allowed(std::vector<Token>& tokens) {
  tokens.clear();
  for (const auto& [token, symbol] : special_symbols_) {
    if (matcher_.next_symbols(state_)[symbol]) tokens.push_back(token);
  }
  const std::span<const TokenTrie::Node> nodes = trie_.nodes();
  std::array<Matcher::State, TokenTrie::max_depth + 1> states = {state_};  // before each depth
  for (std::size_t at = 0; at < nodes.size();) {
    const TokenTrie::Node& node = nodes[at];
    if (!matcher_.next_symbols(states[node.depth])[node.byte]) {
      at = node.end;
      continue;
    }
    if (is_overdrawn()) return false;
    if (node.token >= 0) tokens.push_back(node.token);
    if (++at < node.end) states[node.depth + 1] = matcher_.step(states[node.depth], node.byte);
  }
  return true;
}

void Constraint::accept(Token token) {
  const std::optional<Matcher::State> next = after(token);
  if (!next) throw Error(fmt::format("token {} breaks the answer's constraint", token));
  state_ = *next;
  if (token == markers_.channel_begin || token == markers_.channel_end)
    in_thought_ = token == markers_.channel_begin;
  --thought_budget_;

  if (is_overdrawn()) return follow_fewer_parses();
  const std::int64_t credit =
      std::clamp<std::int64_t>(work_limit_ - matcher_.work() + allowance_per_token, 0, max_credit);
  if (credit == max_credit && matcher_.max_parses() < Matcher::most_parses) {
    restart(Matcher::most_parses);
  } else if (matcher_.work() > max_remembered_work) {
    restart(matcher_.max_parses());
  }
  work_limit_ = matcher_.work() + credit;
}

bool Constraint::is_overdrawn() const {
  return matcher_.work() > work_limit_ && matcher_.max_parses() > fewest_parses;
}

void Constraint::follow_fewer_parses() {
  restart(matcher_.max_parses() / 4);
  work_limit_ = matcher_.work() + credit_after_overdraft;
}

void Constraint::restart(int max_parses) {
  matcher_ = matcher_.restarted_at(state_, max_parses);
  state_ = Matcher::start;
  allowed_.clear();
  allowed_count_ = 0;
}

bool Constraint::allows_any_text() {
  return !must_end_thought() && matcher_.takes_any_text(state_);
}

bool Constraint::allows_most_tokens() { return !must_end_thought() && after("any words"); }

std::optional<Matcher::State> Constraint::after(Token token) {
  if (must_end_thought() && token != markers_.channel_end) return {};
  if (const std::string_view bytes = trie_.bytes(token); !bytes.empty())
    return matcher_.takes_any_text(state_) ? state_ : after(bytes);
  for (const auto& [marker, symbol] : special_symbols_) {
    if (marker == token && matcher_.next_symbols(state_)[symbol])
      return matcher_.step(state_, symbol);
  }
  return {};
}

std::optional<Matcher::State> Constraint::after(std::string_view bytes) {
  Matcher::State state = state_;
  for (const unsigned char byte : bytes) {
    if (!matcher_.next_symbols(state)[byte]) return {};
    state = matcher_.step(state, byte);
  }
  return state;
}

}  // namespace carat
