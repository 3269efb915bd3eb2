#include "engine/text/chat_format.h"
#include "tests/engine/text/formats.h"
#include "tests/support/catch.h"

namespace carat {
namespace {

using namespace test;

gguf::File vocabulary_with_images() {
  std::vector<std::string> tokens = strings(vocabulary_file(), "tokenizer.ggml.tokens");
  tokens[5] = "<|image>";
  tokens[6] = "<|image|>";
  tokens[7] = "<image|>";
  tokens[8] = "<|audio>";
  tokens[9] = "<|audio|>";
  tokens[10] = "<audio|>";
  return with_key("tokenizer.ggml.tokens", tokens);
}

struct ImagePrompts {
  Tokens prompt(const std::vector<Message>& history) const {
    return formats.format.prompt(history, {});
  }

  static std::string spelt(const Image& image) {
    std::string text = "<|image>";
    for (int i = 0; i < image.tokens(); ++i) text += "<|image|>";
    return text + "<image|>";
  }

  gguf::File file = vocabulary_with_images();
  Formats formats = {{file, std::make_shared<Vocabulary>(file)}};
  Image square = {1, 1, std::vector<std::uint8_t>(3), 70};
  Image wide = {2, 1, std::vector<std::uint8_t>(6), 70};
};

TEST_CASE_METHOD(ImagePrompts, "images stand at their offsets, between trimmed pieces of text") {
  const Message question = {.text = " Is \n like é ?\n",
                            .images = {{square, 0}, {wide, 5}, {square, 5}, {wide, 16}}};
  CHECK(prompt({question, {Role::assistant, "No"}, {.images = {{wide}}}}) ==
        formats.tokens("<bos><|turn>user\n" + spelt(square) + "Is" + spelt(wide) + spelt(square) +
                       "like é ?" + spelt(wide) +
                       "<turn|>\n<|turn>model\nNo<turn|>\n<|turn>user\n" + spelt(wide) +
                       "<turn|>\n<|turn>model\n<|channel>thought\n<channel|>"));
}

TEST_CASE_METHOD(ImagePrompts, "a tool's images follow its result") {
  const Message call = {.role = Role::assistant, .calls = {{"look", "{}"}}};
  CHECK(prompt({call, {.role = Role::tool, .text = "a b", .images = {{wide, 1}, {square, 3}}}}) ==
        formats.tokens("<bos><|turn>model\n<|tool_call>call:look{}<tool_call|><|tool_response>"
                       "response:look{value:`a b`}<tool_response|>" +
                       spelt(wide) + spelt(square)));
}

TEST_CASE_METHOD(ImagePrompts, "clips stand at their offsets, after any image there") {
  const Audio clip(std::vector<float>(1280));
  const std::string heard = "<|audio><|audio|><|audio|><audio|>";
  CHECK(prompt({{.text = "a b", .images = {{wide, 2}}, .audio = {{clip, 0}, {clip, 2}}}}) ==
        formats.tokens("<bos><|turn>user\n" + heard + "a" + spelt(wide) + heard +
                       "b<turn|>\n<|turn>model\n<|channel>thought\n<channel|>"));
  CHECK_THROWS_WITH(prompt({{.role = Role::system, .audio = {{clip}}}}), contains("only a user's"));
  CHECK_THROWS_WITH(prompt({{.text = "abc", .audio = {{clip, 4}}}}), contains("a clip's offset"));
}

TEST_CASE_METHOD(ImagePrompts, "text that spells an image stays text") {
  const Tokens tokens = prompt({{.text = spelt(square)}});
  const auto [begin, placeholder, end] = formats.format.markers().image.value();
  for (const Token marker : {begin, placeholder, end})
    CHECK(std::ranges::count(tokens, marker) == 0);
}

TEST_CASE_METHOD(ImagePrompts, "an image that has no place is refused, never dropped") {
  for (const Role role : {Role::system, Role::developer, Role::assistant})
    CHECK_THROWS_WITH(prompt({{.role = role, .images = {{square}}}}), contains("only a user's"));
  CHECK_THROWS_WITH(prompt({{.text = "abc", .images = {{square, 2}, {square, 1}}}}),
                    "expected an image's offset from 2 to 3, found 1");
  CHECK_THROWS_WITH(prompt({{.text = "abc", .images = {{square, 4}}}}), contains("found 4"));
  CHECK_THROWS_WITH(prompt({{.text = "é", .images = {{square, 1}}}}),
                    contains("inside a character"));
  CHECK_THROWS_WITH(Formats().format.prompt(std::vector<Message>{{.images = {{square}}}}, {}),
                    contains("vocabulary lacks"));
}

}  // namespace
}  // namespace carat
