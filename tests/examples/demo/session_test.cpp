// The stored session pins version 1 of the format: files that users have saved must keep working.
#include <string>

#include "tests/engine/each_target.h"
#include "tests/examples/demo/demo_model.h"

namespace carat::test {
namespace {

constexpr const char* stored_session = CARAT_SOURCE_DIR "/tests/fixtures/session/demo-v1.session";
const ChatOptions stored_options = {.sampling = greedily.sampling, .max_tokens = 50};

TEST_CASE("the stored session resumes without prefill") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(demo_path, options);
  Chat chat(model, stored_options);
  chat.load(stored_session);
  REQUIRE(chat.history().size() == 2);
  CHECK(chat.history().back().text == "23 + 45 = 68.");

  // All of the question is in the cache, so only the stored keys and values can give this answer.
  chat.history().pop_back();
  const Reply reply = chat.respond();
  CHECK(reply.statistics.cached_tokens == reply.statistics.prompt_tokens - 1);
  CHECK(reply.message.text == "23 + 45 = 68.");
}

// After the demo model has been trained again: test_demo "write the stored session"
TEST_CASE("write the stored session", "[.]") {
  Chat chat(Model::load(demo_path, targets().front()), stored_options);
  REQUIRE(chat.send("What is 23 + 45?").message.text == "23 + 45 = 68.");
  chat.save(stored_session);
}

}  // namespace
}  // namespace carat::test
