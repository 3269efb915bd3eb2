#include "engine/text/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <iterator>
#include <utility>

#include "gguf/printable.h"

namespace carat {
namespace {

/// Tokens spell a space as U+2581.
constexpr std::string_view space_mark = "▁";

constexpr std::string_view end_spellings[] = {"<eos>", "<turn|>", "<|tool_response>"};

// clang-format off
constexpr std::string_view special_spellings[] = {
    "<pad>", "<eos>", "<bos>", "<unk>", "<mask>",
    "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>",
    "<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>",
    "<|\"|>", "<|image>", "<image|>", "<|image|>", "<|audio>", "<audio|>", "<|audio|>", "<|video|>",
};
// clang-format on

/// Ollama calls the same tokenizer "llama".
const gguf::File& check_kind(const gguf::File& file) {
  const gguf::Value& value = file.at("tokenizer.ggml.model");
  const auto kind = value.as<std::string_view>();
  if (kind == "gemma4" || kind == "llama") return file;
  throw Error(fmt::format("{}: key '{}': expected 'gemma4', found '{}'", file.path().string(),
                          value.key(), gguf::printable(kind)));
}

std::vector<Token> find_present(const TokenTable& spellings,
                                std::span<const std::string_view> wanted) {
  std::vector<Token> tokens;
  for (const std::string_view spelling : wanted) {
    if (const std::optional<Token> token = spellings.find(spelling)) tokens.push_back(*token);
  }
  return tokens;
}

/// Returns the distinct tokens under an optional key, in ascending order.
std::vector<Token> read_ids(const gguf::File& file, std::string_view key, int vocabulary_size) {
  const gguf::Value* value = file.find(key);
  if (value == nullptr) return {};
  std::vector<Token> ids = value->as_vector<Token>();
  for (const Token id : ids) {
    if (id >= 0 && id < vocabulary_size) continue;
    throw Error(fmt::format("{}: key '{}': expected a token from 0 to {}, found {}",
                            file.path().string(), key, vocabulary_size - 1, id));
  }
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

/// Nothing uses these ids, but one out of range means that the vocabulary is not the model's.
void check_special_ids(const gguf::File& file, int vocabulary_size) {
  for (const char* name : {"bos_token_id", "eos_token_id", "eos_token_ids", "padding_token_id",
                           "unknown_token_id", "mask_token_id"}) {
    read_ids(file, fmt::format("tokenizer.ggml.{}", name), vocabulary_size);
  }
}

void check_size(std::string_view text) {
  if (text.size() <= Vocabulary::max_text_bytes) return;
  throw Error(fmt::format("expected a text of at most {} bytes, found {}",
                          Vocabulary::max_text_bytes, text.size()));
}

void append_replacing(std::string_view text, std::string_view from, std::string_view to,
                      std::string& out) {
  for (std::size_t at; (at = text.find(from)) != std::string_view::npos;) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  out += text;
}

}  // namespace

TokenTrie::TokenTrie(const Vocabulary& vocabulary) : starts_{0} {
  std::vector<Token> ordinary;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (!vocabulary.is_special(token)) vocabulary.append_bytes(token, bytes_);
    if (bytes_.size() > starts_.back() + max_depth) bytes_.resize(starts_.back());
    if (bytes_.size() > starts_.back()) ordinary.push_back(token);
    starts_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  }
  build_nodes(std::move(ordinary));
}

void TokenTrie::build_nodes(std::vector<Token> tokens) {
  std::ranges::sort(tokens, {}, [&](Token token) { return bytes(token); });
  std::vector<std::size_t> path;  // to the last token's node
  const auto close_from = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::string_view last;
  for (const Token token : tokens) {
    const std::string_view text = bytes(token);
    const std::string_view stem = text.substr(0, text.size() - 1);
    close_from(std::ranges::mismatch(stem, std::exchange(last, text)).in1 - stem.begin());
    for (std::size_t depth = path.size(); depth < text.size(); ++depth) {
      path.push_back(nodes_.size());
      nodes_.push_back(
          {-1, 0, static_cast<std::uint16_t>(depth), static_cast<unsigned char>(text[depth])});
    }
    nodes_.back().token = token;
  }
  close_from(0);
}

Vocabulary::Vocabulary(const gguf::File& file)
    : spellings_(check_kind(file)),
      merges_(file, spellings_),
      bos_(require(file, "<bos>")),
      end_(find_present(spellings_, end_spellings)),
      special_(find_present(spellings_, special_spellings)),
      suppressed_(read_ids(file, "tokenizer.ggml.suppress_tokens", size())) {
  check_special_ids(file, size());
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = require(file, fmt::format("<0x{:02X}>", byte));
  }
  // Google's merges make none of these, but a vocabulary trained on chats might.
  for (const Token token : special_) merges_.forbid(token);
  for (const Token token : byte_tokens_) merges_.forbid(token);
}

std::vector<Token> Vocabulary::encode(std::string_view text, std::size_t max_tokens) const {
  check_size(text);
  std::string spelt;
  append_replacing(text, " ", space_mark, spelt);
  return bpe_encode(spelt, spellings_, merges_, byte_tokens_, max_tokens);
}

std::vector<Token> Vocabulary::encode_special(std::string_view text) const {
  check_size(text);
  std::vector<Token> tokens;
  std::size_t begin = 0;  // of the plain text that has yet to be encoded
  const auto encode_up_to = [&](std::size_t end) {
    std::ranges::copy(encode(text.substr(begin, end - begin)), std::back_inserter(tokens));
  };
  for (std::size_t at = text.find('<'); at != std::string_view::npos; at = text.find('<', at + 1)) {
    const auto special = std::ranges::find_if(
        special_, [&](Token token) { return text.substr(at).starts_with(spellings_[token]); });
    if (special == special_.end()) continue;
    encode_up_to(at);
    tokens.push_back(*special);
    begin = at + spellings_[*special].size();
  }
  encode_up_to(text.size());
  return tokens;
}

void Vocabulary::append_bytes(Token token, std::string& bytes) const {
  if (token < 0 || token >= size()) {
    throw Error(fmt::format("expected a token from 0 to {}, found {}", size() - 1, token));
  }
  if (const std::optional<char> byte = byte_of(token)) {
    bytes += *byte;
  } else {
    append_replacing(spellings_[token], space_mark, " ", bytes);
  }
}

Token Vocabulary::require(const gguf::File& file, std::string_view spelling) const {
  if (const std::optional<Token> token = find(spelling)) return *token;
  throw Error(fmt::format("{}: key 'tokenizer.ggml.tokens': the token {} is missing",
                          file.path().string(), spelling));
}

bool Vocabulary::is_end(Token token) const { return std::ranges::count(end_, token) > 0; }

bool Vocabulary::is_special(Token token) const { return std::ranges::count(special_, token) > 0; }

const TokenTrie& Vocabulary::trie() const {
  std::call_once(trie_is_built_, [&] { trie_.emplace(*this); });
  return *trie_;
}

std::optional<char> Vocabulary::byte_of(Token token) const {
  const std::string_view spelling = spellings_[token];
  if (spelling.size() != std::string_view("<0xAB>").size()) return std::nullopt;
  std::uint8_t byte = 0;
  std::from_chars(spelling.data() + 3, spelling.data() + 5, byte, 16);
  if (byte_tokens_[byte] != token) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace carat
