#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "engine/text/chat_format.h"
#include "tests/engine/text/fixture.h"

namespace carat::test {

/// The chat format of a large model.
struct Formats {
  /// Markers are taken as such, and a backtick stands for the quote marker.
  Tokens tokens(std::string_view text) const {
    const Vocabulary& vocabulary = format.vocabulary();
    Tokens all;
    std::string stretch;
    const auto flush = [&] {
      for (const Token token : vocabulary.encode(std::exchange(stretch, {}))) all.push_back(token);
    };
    while (!text.empty()) {
      const std::string_view spelling = text.substr(0, text[0] == '`' ? 1 : text.find('>') + 1);
      const Token token = vocabulary.find(spelling == "`" ? "<|\"|>" : spelling).value_or(-1);
      const bool is_marker = vocabulary.is_special(token);
      if (is_marker) {
        flush();
        all.push_back(token);
      } else {
        stretch += text[0];
      }
      text.remove_prefix(is_marker ? spelling.size() : 1);
    }
    flush();
    return all;
  }

  ChatFormat format = {vocabulary_file(), std::make_shared<Vocabulary>(vocabulary_file())};
};

}  // namespace carat::test
