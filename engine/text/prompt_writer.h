#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/chat_format.h"

namespace carat {

/// Writes a prompt. All the text between two markers is encoded in one piece, as in training.
class PromptWriter {
 public:
  explicit PromptWriter(const ChatFormat& format)
      : format_(format), tokens_{format.vocabulary().bos()} {}

  const ChatMarkers& markers() const { return format_.markers(); }

  PromptWriter& text(std::string_view piece) {
    stretch_ += piece;
    return *this;
  }

  PromptWriter& marker(Token token) {
    flush();
    tokens_.push_back(token);
    return *this;
  }

  PromptWriter& quoted(std::string_view piece) {
    return marker(markers().quote).text(piece).marker(markers().quote);
  }

  std::vector<Token> finish() && {
    flush();
    return std::move(tokens_);
  }

 private:
  void flush() {
    const std::vector<Token> encoded = format_.vocabulary().encode(stretch_);
    tokens_.insert(tokens_.end(), encoded.begin(), encoded.end());
    stretch_.clear();
  }

  const ChatFormat& format_;
  std::vector<Token> tokens_;
  std::string stretch_;
};

}  // namespace carat
