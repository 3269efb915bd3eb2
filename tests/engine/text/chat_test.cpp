// The public Chat and Tokenizer, on a model with random weights.
#include "carat/chat.h"

#include <stdexcept>

#include "examples/carat/synth/model.h"
#include "tests/support/catch.h"
#include "tests/support/temporary_folder.h"

namespace carat {
namespace {

Model tiny_model() {
  const test::TemporaryFolder folder;
  synthetic::write(folder / "tiny.gguf", {.shape = "tiny-e"});
  return Model::load(folder / "tiny.gguf", {.device = Device::cpu, .threads = 1});
}

TEST_CASE("a regenerated answer differs, unless there is a seed") {
  const bool seeded = GENERATE(true, false);
  Chat chat(tiny_model(), {.sampling = {.temperature = 100}, .max_tokens = 12});
  if (seeded) chat.options().sampling.seed = 5;
  chat.send("hello");
  const auto regenerate = [&] {
    chat.history().pop_back();
    return chat.respond().message.text;
  };
  const std::string first = regenerate();
  CHECK((regenerate() == first && regenerate() == first) == seeded);
}

TEST_CASE("a failed answer leaves the history as it was, and a stopped one is kept") {
  Chat chat(tiny_model(), {.sampling = {.seed = 1}, .max_tokens = 12});
  CHECK_THROWS_WITH(chat.send("a", [](const Delta&) { throw std::runtime_error("gone"); }), "gone");
  CHECK(chat.history().empty());

  std::stop_source source;
  std::string streamed;
  const auto stop_at_once = [&](const Delta& delta) {
    streamed += delta.text;
    source.request_stop();
  };
  CHECK(chat.send("a", stop_at_once, {.stop = source.get_token()}).finish == Finish::stopped);
  REQUIRE(chat.history().size() == 2);
  CHECK(chat.history().back().role == Role::assistant);
  CHECK(chat.history().back().text == streamed);
}

TEST_CASE("decoded text shows markers and is valid UTF-8") {
  const Tokenizer tokenizer = tiny_model().tokenizer();
  std::vector<Token> tokens = tokenizer.encode(" a 🦙");
  CHECK(tokenizer.decode(tokens) == " a 🦙");
  tokens.back() = tokenizer.find("<turn|>").value();
  CHECK(tokenizer.decode(tokens) == " a \uFFFD<turn|>");
  CHECK(tokenizer.bytes(tokens.end()[-2]) == "\xA6");
  CHECK(tokenizer.encode_special("<turn|>") == std::vector{tokens.back()});
}

}  // namespace
}  // namespace carat
