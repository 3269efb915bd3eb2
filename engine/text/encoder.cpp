#include "engine/text/encoder.h"

#include <functional>
#include <queue>

#include "engine/text/utf8.h"

namespace carat {
namespace {

constexpr Token no_token = -1;
constexpr int no_link = -1;

/// A stretch of the text, in a list linked by index. One that has joined its left neighbour is
/// empty.
struct Link {
  int begin;
  int end;
  Token token;
  int previous;
  int next;
};

/// A merge that applied when it was queued. It is stale once either link has changed.
struct Proposal {
  std::uint32_t rank;
  int left;
  int end;  ///< of the right link
  Token result;

  bool operator>(const Proposal& other) const {
    return rank != other.rank ? rank > other.rank : left > other.left;
  }
};

class Encoder {
 public:
  Encoder(std::string_view text, const SpellingTable& spellings, const MergeTable& merges,
          const ByteTokens& byte_tokens)
      : text_(text), spellings_(spellings), merges_(merges), byte_tokens_(byte_tokens) {}

  /// Works on one run between safe cuts at a time, typically a word, which keeps the queue small.
  std::vector<Token> encode() && {
    for (std::size_t at = 0; at < text_.size();) {
      if (at > 0 && !merges_.may_join(text_[at - 1], text_[at])) finish_run();
      at += add_character(at);
    }
    finish_run();
    return std::move(tokens_);
  }

 private:
  std::size_t add_character(std::size_t at) {
    const utf8::Prefix character = utf8::first_character(text_.substr(at));
    const Token token = character.kind == utf8::Kind::valid
                            ? spellings_.find(text_.substr(at, character.size)).value_or(no_token)
                            : no_token;
    const int index = static_cast<int>(links_.size());
    links_.push_back({.begin = static_cast<int>(at),
                      .end = static_cast<int>(at + character.size),
                      .token = token,
                      .previous = index > 0 ? index - 1 : no_link,
                      .next = no_link});
    if (index > 0) {
      links_[index - 1].next = index;
      propose(index - 1);
    }
    return character.size;
  }

  void propose(int index) {
    if (index == no_link || links_[index].next == no_link) return;
    const Link& left = links_[index];
    const Link& right = links_[left.next];
    if (left.token == no_token || right.token == no_token) return;
    const std::string_view joined = text_.substr(left.begin, right.end - left.begin);
    if (const auto merge = merges_.find(joined, left.end - left.begin)) {
      queue_.push({merge->rank, index, right.end, merge->result});
    }
  }

  void join_unless_stale(const Proposal& proposal) {
    Link& left = links_[proposal.left];
    if (left.next == no_link || links_[left.next].end != proposal.end) return;
    Link& right = links_[left.next];
    left.end = right.end;
    left.token = proposal.result;
    left.next = right.next;
    if (right.next != no_link) links_[right.next].previous = proposal.left;
    right = {right.end, right.end, no_token, no_link, no_link};
    propose(left.previous);
    propose(proposal.left);
  }

  void finish_run() {
    while (!queue_.empty()) {
      const Proposal best = queue_.top();
      queue_.pop();
      join_unless_stale(best);
    }
    for (const Link& link : links_) emit(link);
    links_.clear();
  }

  void emit(const Link& link) {
    if (link.token != no_token) {
      tokens_.push_back(link.token);
      return;
    }
    for (int at = link.begin; at < link.end; ++at) {
      tokens_.push_back(byte_tokens_[static_cast<std::uint8_t>(text_[at])]);
    }
  }

  std::string_view text_;
  const SpellingTable& spellings_;
  const MergeTable& merges_;
  const ByteTokens& byte_tokens_;
  std::vector<Link> links_;
  std::priority_queue<Proposal, std::vector<Proposal>, std::greater<>> queue_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> encode_pairs(std::string_view text, const SpellingTable& spellings,
                                const MergeTable& merges, const ByteTokens& byte_tokens) {
  return Encoder(text, spellings, merges, byte_tokens).encode();
}

}  // namespace carat
