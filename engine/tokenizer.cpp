#include "carat/tokenizer.h"

#include <utility>

#include "carat/gguf.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"

namespace carat {

Tokenizer::Tokenizer(std::shared_ptr<const Vocabulary> vocabulary)
    : vocabulary_(std::move(vocabulary)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& path) {
  return Tokenizer(std::make_shared<const Vocabulary>(gguf::File(path)));
}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  return vocabulary_->encode(text);
}

std::vector<Token> Tokenizer::encode_special(std::string_view text) const {
  return vocabulary_->encode_special(text);
}

std::string Tokenizer::bytes(Token token) const {
  std::string bytes;
  vocabulary_->append_bytes(token, bytes);
  return bytes;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) vocabulary_->append_bytes(token, bytes);
  std::string text;
  Utf8Decoder decoder;
  decoder.push(bytes, text);
  decoder.finish(text);
  return text;
}

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  return vocabulary_->find(spelling);
}

Token Tokenizer::bos() const { return vocabulary_->bos(); }

std::span<const Token> Tokenizer::end_tokens() const { return vocabulary_->end_tokens(); }

int Tokenizer::size() const { return vocabulary_->size(); }

}  // namespace carat
