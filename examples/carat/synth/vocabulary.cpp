#include "examples/carat/synth/tensors.h"

#include <fmt/format.h>

#include <string>
#include <vector>

namespace carat::synthetic {
namespace {

enum TokenType : std::int32_t { normal = 1, control = 3, user_defined = 4, byte = 6 };

struct FixedToken {
  int id;
  const char* spelling;
  TokenType type;
};

constexpr FixedToken fixed_tokens[] = {
    {0, "<pad>", control},
    {1, "<eos>", control},
    {2, "<bos>", control},
    {3, "<unk>", control},
    {4, "<mask>", control},
    // Not the real ids, which the tiny vocabularies do not reach.
    {5, "<|image>", control},
    {6, "<image|>", control},
    {7, "<|image|>", control},
    {8, "<|audio>", control},
    {9, "<audio|>", control},
    {10, "<|audio|>", control},
    {46, "<|tool>", control},
    {47, "<tool|>", control},
    {48, "<|tool_call>", user_defined},
    {49, "<tool_call|>", user_defined},
    {50, "<|tool_response>", user_defined},
    {51, "<tool_response|>", user_defined},
    {52, "<|\"|>", user_defined},
    {98, "<|think|>", control},
    {100, "<|channel>", user_defined},
    {101, "<channel|>", user_defined},
    {105, "<|turn>", control},
    {106, "<turn|>", control},
    {212, "</s>", normal},
};

constexpr int first_newline = 107;
constexpr int longest_newline_run = 31;
constexpr int first_byte = 238;
constexpr std::size_t real_merge_count =
    514906;  // so that loading takes as long as with the real one
constexpr std::string_view space = "\u2581";

struct Table {
  std::vector<std::string> spellings;
  std::vector<std::int32_t> types;
  std::vector<std::string> merges;

  void add(std::string spelling, TokenType type = normal) {
    spellings.push_back(std::move(spelling));
    types.push_back(type);
  }

  /// Lets the token be merged from any two parts. Its first character takes `first_cut` bytes.
  void add_merges(std::string_view spelling, std::size_t first_cut) {
    for (std::size_t cut = first_cut; cut < spelling.size() && merges.size() < real_merge_count;
         ++cut) {
      merges.push_back(fmt::format("{} {}", spelling.substr(0, cut), spelling.substr(cut)));
    }
  }
};

Table real_ids() {
  Table table;
  for (int id = 0; id < first_byte; ++id) table.add(fmt::format("<unused{}>", id));
  for (const FixedToken& token : fixed_tokens) {
    table.spellings[token.id] = token.spelling;
    table.types[token.id] = token.type;
  }
  for (int run = 1; run <= longest_newline_run; ++run)
    table.add_merges(table.spellings[first_newline + run - 1].assign(run, '\n'), 1);
  for (int value = 0; value < 256; ++value) table.add(fmt::format("<0x{:02X}>", value), byte);
  return table;
}

void add_words(Table& table, std::size_t size) {
  for (char character = '!'; character <= '~'; ++character) {
    if (character < 'a' || character > 'z') table.add({character});
  }
  // Each token from here on is in turn the stem of 26 longer ones.
  std::size_t stem = table.spellings.size();
  table.add(std::string(space));
  for (char letter = 'a'; letter <= 'z'; ++letter) table.add({letter});
  for (; table.spellings.size() < size; ++stem) {
    for (char letter = 'a'; letter <= 'z' && table.spellings.size() < size; ++letter) {
      const std::string word = table.spellings[stem] + letter;
      table.add_merges(word, word.starts_with(space) ? space.size() : 1);
      table.add(word);
    }
  }
}

}  // namespace

void set_vocabulary(gguf::Writer& writer, int size) {
  Table table = real_ids();
  add_words(table, size);
  writer.set("tokenizer.ggml.model", "gemma4");
  writer.set("tokenizer.ggml.tokens", table.spellings);
  writer.set("tokenizer.ggml.scores", std::vector<float>(size, -1000));
  writer.set("tokenizer.ggml.token_type", table.types);
  writer.set("tokenizer.ggml.merges", table.merges);
  writer.set("tokenizer.ggml.padding_token_id", 0U);
  writer.set("tokenizer.ggml.eos_token_id", 1U);
  writer.set("tokenizer.ggml.bos_token_id", 2U);
  writer.set("tokenizer.ggml.unknown_token_id", 3U);
  writer.set("tokenizer.ggml.mask_token_id", 4U);
  writer.set("tokenizer.ggml.add_bos_token", true);
  writer.set("tokenizer.ggml.add_space_prefix", false);
}

}  // namespace carat::synthetic
