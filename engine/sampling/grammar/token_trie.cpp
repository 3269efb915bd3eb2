#include "engine/sampling/grammar/token_trie.h"

#include <algorithm>
#include <array>
#include <utility>

namespace carat {
namespace {

// Real tokens have at most 93. Leaving out any longer bounds the depth of the trie.
constexpr std::size_t max_token_bytes = 512;

}  // namespace

TokenTrie::TokenTrie(const ChatFormat& format) : starts_{0} {
  const ChatMarkers& chat = format.markers();
  markers_ = {{chat.quote, symbols::quote},
              {chat.call_begin, symbols::call_begin},
              {chat.call_end, symbols::call_end},
              {chat.channel_begin, symbols::channel_begin},
              {chat.channel_end, symbols::channel_end}};

  const Vocabulary& vocabulary = format.vocabulary();
  std::vector<Token> texts;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.is_end(token)) markers_.emplace_back(token, symbols::end);
    if (!vocabulary.is_special(token)) vocabulary.append_bytes(token, bytes_);
    if (bytes_.size() > starts_.back() + max_token_bytes) bytes_.resize(starts_.back());
    if (bytes_.size() > starts_.back()) texts.push_back(token);
    starts_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  }
  plant(std::move(texts));
}

void TokenTrie::plant(std::vector<Token> tokens) {
  std::ranges::sort(tokens, {}, [&](Token token) { return bytes(token); });
  std::vector<std::size_t> path;  // to the last token's node
  const auto close_from = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie_[path.back()].end = trie_.size();
  };
  std::string_view last;
  for (const Token token : tokens) {
    const std::string_view text = bytes(token);
    const std::string_view stem = text.substr(0, text.size() - 1);
    close_from(std::ranges::mismatch(stem, std::exchange(last, text)).in1 - stem.begin());
    for (std::size_t depth = path.size(); depth < text.size(); ++depth) {
      path.push_back(trie_.size());
      trie_.push_back(
          {-1, 0, static_cast<std::uint16_t>(depth), static_cast<unsigned char>(text[depth])});
    }
    trie_.back().token = token;
  }
  close_from(0);
}

void TokenTrie::find_allowed(Matcher& matcher, Matcher::State state,
                             std::vector<Token>& allowed) const {
  for (const auto& [token, symbol] : markers_) {
    if (matcher.next_symbols(state)[symbol]) allowed.push_back(token);
  }
  std::array<Matcher::State, max_token_bytes + 1> states = {state};  // before each depth
  for (std::size_t at = 0; at < trie_.size();) {
    const Node& node = trie_[at];
    if (!matcher.next_symbols(states[node.depth])[node.byte]) {
      at = node.end;
      continue;
    }
    if (node.token >= 0) allowed.push_back(node.token);
    if (++at < node.end) states[node.depth + 1] = matcher.step(states[node.depth], node.byte);
  }
}

}  // namespace carat
