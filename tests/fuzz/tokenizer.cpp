// The input is three parts with a zero byte between: tokens and merges, a line each, then any text.
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "engine/text/vocabulary.h"
#include "tests/fuzz/fuzz.h"

namespace carat::fuzz {
namespace {

/// Removes and returns what comes before the first `separator`, or everything.
std::string_view take_until(std::string_view& input, char separator) {
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(input.size(), part.size() + 1));
  return part;
}

/// Spells a header by hand: the writer waits for the disk.
class Header {
 public:
  Header(std::string_view tokens, std::string_view merges) {
    number<std::uint32_t>(3);  // the version
    number<std::uint64_t>(0);  // tensors
    number<std::uint64_t>(3);  // keys
    string("tokenizer.ggml.model");
    number(gguf::ValueType::string);
    string("gemma4");
    // After the input's tokens, so that those can take their place.
    lines("tokenizer.ggml.tokens", std::string(tokens) + required_tokens());
    lines("tokenizer.ggml.merges", merges);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  static const std::string& required_tokens() {
    static const std::string tokens = [] {
      std::string all = "\n<bos>\n<turn|>";
      for (int byte = 0; byte < 256; ++byte) all += fmt::format("\n<0x{:02X}>", byte);
      return all;
    }();
    return tokens;
  }

  template <typename T>
  void number(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void string(std::string_view text) {
    number<std::uint64_t>(text.size());
    bytes_ += text;
  }

  void lines(std::string_view key, std::string_view text) {
    std::vector<std::string_view> all;
    while (!text.empty()) all.push_back(take_until(text, '\n'));
    string(key);
    number<std::uint32_t>(9);  // an array
    number(gguf::ValueType::string);
    number<std::uint64_t>(all.size());
    for (const std::string_view line : all) string(line);
  }

  std::string bytes_ = "GGUF";
};

/// Tokens do not tell a space from its mark.
std::string with_marks(std::string_view text) {
  std::string marked;
  for (const char byte : text) marked += byte == ' ' ? "▁" : std::string_view(&byte, 1);
  return marked;
}

void check(const Vocabulary& vocabulary, std::string_view text) {
  std::string decoded;
  for (const Token token : vocabulary.encode(text)) {
    require(token >= 0 && token < vocabulary.size(), "a token is in the vocabulary");
    require(!vocabulary.is_special(token), "text never becomes a marker");
    vocabulary.append_bytes(token, decoded);
  }
  require(with_marks(decoded) == with_marks(text), "decoding gives the text back");
}

}  // namespace
}  // namespace carat::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace carat::fuzz;
  static const MemoryFile file;
  std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view tokens = take_until(input, '\0');
  file.write(Header(tokens, take_until(input, '\0')).bytes());
  try {
    check(carat::Vocabulary(file.open()), input);
  } catch (const carat::Error& error) {
    check_message(error);
  }
  return 0;
}
