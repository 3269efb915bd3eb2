#pragma once

#include <string>
#include <string_view>

namespace carat::utf8 {

enum class Kind {
  valid,
  unfinished,  ///< the bytes ran out, but more could complete a character
  invalid,
};

struct Prefix {
  Kind kind;
  std::size_t size;  ///< at least 1; if not valid, as many bytes as could have begun a character
};

/// `bytes` must not be empty.
Prefix first_character(std::string_view bytes);

/// Without the white space at either end, as Python's `str.strip` sees it.
std::string_view trim(std::string_view text);

/// Turns bytes into valid UTF-8, the same however they are cut into pieces. What can form no
/// character becomes U+FFFD.
class Stream {
 public:
  /// Appends to `text` all but an unfinished last character, which is held back.
  void push(std::string_view bytes, std::string& text);

  /// Gives up on what is held back.
  void finish(std::string& text);

 private:
  std::string pending_;
};

}  // namespace carat::utf8
