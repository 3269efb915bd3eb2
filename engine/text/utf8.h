// UTF-8 for the tokenizer and the output parser. utfcpp decides what is valid.
#pragma once

#include <string>
#include <string_view>

namespace carat {

/// Returns the character with which the bytes begin, or nothing if they begin with no valid one.
std::string_view first_character(std::string_view bytes);

/// Decodes text that is known to be valid.
std::u32string to_code_points(std::string_view text);
std::string to_utf8(char32_t code_point);

/// Removes Unicode white space from both ends, as Python's `str.strip` does.
std::string_view trim_white_space(std::string_view text);

/// An incremental decoder. It turns bytes into valid UTF-8, with the same result however they are
/// cut into pieces. Bytes that can form no character become U+FFFD, as they do in Python.
class Utf8Decoder {
 public:
  /// Appends the bytes to `text`, but holds back an incomplete character at their end.
  void push(std::string_view bytes, std::string& text);

  /// Appends U+FFFD if anything is still held back.
  void finish(std::string& text);

 private:
  std::string pending_;
};

}  // namespace carat
