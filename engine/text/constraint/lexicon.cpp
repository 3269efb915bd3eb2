#include "engine/text/constraint/lexicon.h"

#include <algorithm>

namespace carat {
namespace {

// Real tokens have at most 93. Leaving out any longer bounds the recursion.
constexpr std::size_t max_token_bytes = 512;

}  // namespace

Lexicon::Lexicon(const ChatFormat& format) : starts_{0} {
  const ChatMarkers& chat = format.markers();
  markers_ = {{chat.quote, symbols::quote},
              {chat.call_begin, symbols::call_begin},
              {chat.call_end, symbols::call_end},
              {chat.channel_begin, symbols::channel_begin},
              {chat.channel_end, symbols::channel_end}};

  const Vocabulary& vocabulary = format.vocabulary();
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.is_end(token)) markers_.emplace_back(token, symbols::end);
    if (!vocabulary.is_special(token)) vocabulary.append_bytes(token, bytes_);
    if (bytes_.size() > starts_.back() + max_token_bytes) bytes_.resize(starts_.back());
    if (bytes_.size() > starts_.back()) sorted_.push_back(token);
    starts_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  }
  std::ranges::sort(sorted_, {}, [&](Token token) { return bytes(token); });
}

void Lexicon::find_allowed(Matcher& matcher, Matcher::State state,
                           std::vector<Token>& allowed) const {
  for (const auto& [token, symbol] : markers_) {
    if (matcher.next_symbols(state)[symbol]) allowed.push_back(token);
  }
  walk(matcher, state, sorted_, 0, allowed);
}

/// The tokens agree in their first `depth` bytes, which lead to `state`.
void Lexicon::walk(Matcher& matcher, Matcher::State state, std::span<const Token> tokens,
                   std::size_t depth, std::vector<Token>& allowed) const {
  const auto next_byte = [&](Token token) -> Symbol {
    return static_cast<unsigned char>(bytes(token)[depth]);
  };
  auto at = tokens.begin();
  while (at != tokens.end() && bytes(*at).size() == depth) allowed.push_back(*at++);

  const SymbolSet next = matcher.next_symbols(state);
  while (at != tokens.end()) {
    Symbol byte = next_byte(*at);
    while (byte < 256 && !next[byte]) ++byte;
    const auto first = std::ranges::lower_bound(at, tokens.end(), byte, {}, next_byte);
    at = std::ranges::upper_bound(first, tokens.end(), byte, {}, next_byte);
    if (first != at) walk(matcher, matcher.step(state, byte), {first, at}, depth + 1, allowed);
  }
}

}  // namespace carat
