#pragma once

#include <string>
#include <vector>

#include "carat/gguf.h"
#include "engine/text/vocabulary.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {

using Tokens = std::vector<Token>;

/// Gemma 4's id for the byte 0.
inline constexpr Token first_byte_token = 238;

inline gguf::File vocabulary_file() {
  return gguf::File(CARAT_SOURCE_DIR "/tests/fixtures/tokenizer/vocabulary.gguf");
}

/// The vocabulary file with one key set to `value`.
template <typename T>
gguf::File with_key(std::string_view key, const T& value,
                    const gguf::File& original = vocabulary_file()) {
  const TemporaryFolder folder;
  gguf::Writer writer(folder / "edited.gguf");
  for (const gguf::Value& other : original.metadata()) {
    if (other.key() != key) writer.set(other.key(), other);
  }
  writer.set(key, value);
  writer.finish();
  return gguf::File(folder / "edited.gguf");
}

inline std::vector<std::string> strings(const gguf::File& file, std::string_view key) {
  std::vector<std::string> all;
  file.at(key).for_each_string([&](std::string_view text) { all.emplace_back(text); });
  return all;
}

inline std::string bytes_of(const Vocabulary& vocabulary, const Tokens& tokens) {
  std::string bytes;
  for (const Token token : tokens) vocabulary.append_bytes(token, bytes);
  return bytes;
}

}  // namespace carat::test
