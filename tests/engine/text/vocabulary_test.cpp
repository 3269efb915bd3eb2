#include "engine/text/vocabulary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <random>

#include "tests/engine/text/fixture.h"
#include "tests/support/catch.h"

namespace carat {
namespace {

using namespace test;

constexpr std::string_view tokens_key = "tokenizer.ggml.tokens";
constexpr std::string_view merges_key = "tokenizer.ggml.merges";

/// The fixture with more tokens, and with these merges alone.
gguf::File with_merges(const std::vector<std::string>& new_tokens,
                       const std::vector<std::string>& merges) {
  std::vector<std::string> tokens = strings(vocabulary_file(), tokens_key);
  tokens.insert(tokens.end(), new_tokens.begin(), new_tokens.end());
  return with_key(merges_key, merges, with_key(tokens_key, tokens));
}

/// Byte-pair encoding of ASCII text, straight from its definition.
Tokens encode_slowly(const Vocabulary& vocabulary, const std::vector<std::string>& merges,
                     std::string_view text) {
  std::vector<std::string> symbols;
  for (const char letter : text) symbols.emplace_back(1, letter);
  while (true) {
    auto best = merges.end();
    std::size_t at = 0;
    for (std::size_t i = 0; i + 1 < symbols.size(); ++i) {
      const auto merge = std::find(merges.begin(), best, symbols[i] + " " + symbols[i + 1]);
      if (merge != best) at = i;
      best = merge;
    }
    if (best == merges.end()) break;
    symbols[at] += symbols[at + 1];
    symbols.erase(symbols.begin() + static_cast<std::ptrdiff_t>(at) + 1);
  }
  Tokens tokens;
  for (const std::string& symbol : symbols) tokens.push_back(vocabulary.find(symbol).value());
  return tokens;
}

TEST_CASE("ids equal those of Hugging Face tokenizers") {
  const gguf::File file = vocabulary_file();
  const Vocabulary vocabulary(file);
  const std::vector<std::string> texts = strings(file, "test.texts");
  const std::vector<std::string> ids = strings(file, "test.ids");
  REQUIRE(texts.size() > 400);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    CAPTURE(texts[i]);
    CHECK(fmt::format("{}", fmt::join(vocabulary.encode(texts[i]), " ")) == ids[i]);
  }
  CHECK(vocabulary.encode("").empty());
}

TEST_CASE("random merge lists encode as the definition says") {
  std::mt19937 random(GENERATE(range(0, 10)));
  std::vector<std::string> tokens = {"a", "b", "c"};
  std::vector<std::string> merges;
  while (merges.size() < 40) {
    const std::string left = tokens[random() % tokens.size()];
    const std::string right = tokens[random() % tokens.size()];
    if (left.size() + right.size() > 5) continue;
    tokens.push_back(left + right);
    merges.push_back(fmt::format("{} {}", left, right));
  }
  // Unlike in a trained list, a merge may now outrank those that make its halves.
  std::shuffle(merges.begin(), merges.end(), random);
  const Vocabulary vocabulary(with_merges(tokens, merges));
  for (int trial = 0; trial < 100; ++trial) {
    std::string text(random() % 40, ' ');
    for (char& letter : text) letter = "aabc"[random() % 4];
    CAPTURE(text);
    REQUIRE(vocabulary.encode(text) == encode_slowly(vocabulary, merges, text));
  }
}

TEST_CASE("any bytes survive a round trip, and none make a special token") {
  const Vocabulary vocabulary(vocabulary_file());
  const std::vector<std::string> pieces = {" ",  "\n",     "the",    "<turn|>", "<bos>",
                                           "船", "\uFEFF", "<0x41>", "\xF0\x9F"};
  std::mt19937 random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text;
    for (int i = 0; i < trial % 30; ++i) {
      text += random() % 2 ? pieces[random() % pieces.size()] : std::string(1, random());
    }
    const Tokens tokens = vocabulary.encode(text);
    REQUIRE(bytes_of(vocabulary, tokens) == text);
    REQUIRE(std::ranges::none_of(tokens, [&](Token t) { return vocabulary.is_special(t); }));
  }
  CHECK(vocabulary.encode("\xE8\x88") == Tokens{first_byte_token + 0xE8, first_byte_token + 0x88});
}

TEST_CASE("merges cannot forge a marker or a byte token") {
  const Vocabulary vocabulary(
      with_merges({"<e", "<eo", "<eos", "<0", "<0x", "<0x4", "<0x41"},
                  {"< e", "<e o", "<eo s", "<eos >", "< 0", "<0 x", "<0x 4", "<0x4 1", "<0x41 >"}));
  CHECK(vocabulary.encode("<eos>") == Tokens{*vocabulary.find("<eos"), *vocabulary.find(">")});
  CHECK(bytes_of(vocabulary, vocabulary.encode("<0x41>")) == "<0x41>");
}

TEST_CASE("a megabyte takes near-linear time") {
  const Vocabulary vocabulary(vocabulary_file());
  const std::string unit = GENERATE("a", "\n", " ", R"({"open":[true,null]},)");
  const auto processor_time = [&](std::size_t size) {
    std::string text;
    while (text.size() < size) text += unit;
    const std::clock_t start = std::clock();
    const Tokens tokens = vocabulary.encode(text);
    const std::clock_t spent = std::clock() - start;
    CHECK(tokens.size() < text.size());
    CHECK((bytes_of(vocabulary, tokens) == text));
    return spent;
  };
  // 32 times the text would take a quadratic algorithm 1,024 times as long.
  CHECK(processor_time(1 << 20) < 300 * processor_time(1 << 15));
}

TEST_CASE("a long word has the same tokens as if it were merged in one piece") {
  // "qq" pairs off from the left, so a window that began at an odd place would show.
  const Vocabulary vocabulary(with_merges({"qq", "zq"}, {"z q", "q q"}));
  const Token pair = *vocabulary.find("qq");
  Tokens expected(20001, pair);
  expected.front() = *vocabulary.find("zq");
  expected.push_back(*vocabulary.find("q"));
  CHECK((vocabulary.encode("z" + std::string(40002, 'q')) == expected));
}

TEST_CASE("a long word's first token may depend on its last character") {
  // Each two neighbours merge, the last two first, so the word pairs off from the right.
  std::vector<std::string> tokens;
  std::vector<std::string> merges;
  std::string word;
  const auto character = [](int i) {
    return std::string{'\xF1', static_cast<char>(0x80 + i / 4096),
                       static_cast<char>(0x80 + i / 64 % 64), static_cast<char>(0x80 + i % 64)};
  };
  constexpr int size = 20001;
  for (int i = 0; i < size; ++i) {
    word += character(i);
    tokens.insert(tokens.end(), {character(i), character(i) + character(i + 1)});
    merges.push_back(character(size - i - 1) + " " + character(size - i));
  }
  const Vocabulary vocabulary(with_merges(tokens, merges));
  Tokens expected = {*vocabulary.find(character(0))};
  for (int i = 1; i < size; i += 2)
    expected.push_back(*vocabulary.find(character(i) + character(i + 1)));
  CHECK((vocabulary.encode(word) == expected));
}

TEST_CASE("the spellings of special tokens become tokens only on request") {
  const Vocabulary vocabulary(vocabulary_file());
  Tokens expected = {2, 105};
  for (const Token token : vocabulary.encode("user\n<b> <")) expected.push_back(token);
  expected.push_back(106);
  CHECK(vocabulary.encode_special("<bos><|turn>user\n<b> <<turn|>") == expected);
  CHECK(vocabulary.encode_special("a <turn") == vocabulary.encode("a <turn"));
}

TEST_CASE("special tokens are found by their text, whatever the keys say") {
  const Vocabulary vocabulary(with_key("tokenizer.ggml.eos_token_id", 212));
  Tokens ends;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.is_end(token)) ends.push_back(token);
  }
  CHECK(ends == Tokens{1, 50, 106});
  CHECK(vocabulary.bos() == 2);
  CHECK(vocabulary.find("</s>") == 212);
  CHECK_FALSE(vocabulary.is_special(212));
  CHECK_FALSE(vocabulary.find("<start_of_turn>"));
}

TEST_CASE("the quirks of published files are tolerated") {
  const Vocabulary plain(vocabulary_file());
  const Vocabulary ollama(with_key("tokenizer.ggml.model", "llama"));
  CHECK(ollama.encode("The tide") == plain.encode("The tide"));

  const Vocabulary duplicates(with_merges({"qq", "qq", "a", ""}, {"q z", "zz z", " q", "q q"}));
  CHECK(duplicates.encode("qqa") == Tokens{plain.size(), *plain.find("a")});
  CHECK(bytes_of(duplicates, {plain.size() + 1, plain.size() + 3}) == "qq");

  const Vocabulary suppressing(with_key("tokenizer.ggml.suppress_tokens", Tokens{9, 7, 9}));
  CHECK(std::ranges::equal(suppressing.suppressed(), Tokens{7, 9}));
}

TEST_CASE("a broken vocabulary is refused by name") {
  const auto refuses = [](const gguf::File& file, const std::string& message) {
    CHECK_THROWS_WITH(Vocabulary(file), contains("edited.gguf: key") && contains(message));
  };
  refuses(with_key("tokenizer.ggml.model", "gpt2"), "expected 'gemma4', found 'gpt2'");
  refuses(with_key("tokenizer.ggml.bos_token_id", 1 << 20), "bos_token_id': expected a token");
  refuses(with_key("tokenizer.ggml.eos_token_ids", Tokens{1, -1}), "found -1");
  refuses(with_key("tokenizer.ggml.suppress_tokens", Tokens{258883}), "found 258883");
  refuses(with_key(tokens_key, Tokens{1}), "expected a string, found i32");
  refuses(with_key(tokens_key, std::vector<std::string>{}), "the token <bos> is missing");
  refuses(with_key(tokens_key, std::vector<std::string>{"<bos>"}), "the token <0x00> is missing");
  refuses(with_key(tokens_key, std::vector<std::string_view>((1 << 20) + 1)), "1048576 tokens");
  refuses(with_merges({std::string(1025, 'a')}, {}), "at most 1024 bytes in a token");
  refuses(with_merges({}, {"ab"}), "a space between, found 'ab'");
}

TEST_CASE("arguments out of range are refused") {
  const Vocabulary vocabulary(vocabulary_file());
  CHECK_THROWS_WITH(bytes_of(vocabulary, {-1}), contains("found -1"));
  CHECK_THROWS_AS(bytes_of(vocabulary, {vocabulary.size()}), Error);
  CHECK_THROWS_WITH(vocabulary.encode(std::string(Vocabulary::max_text_bytes + 1, 'a')),
                    contains("at most 67108864 bytes"));
}

}  // namespace
}  // namespace carat
