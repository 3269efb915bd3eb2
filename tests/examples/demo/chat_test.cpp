// Whole conversations with the bundled model: right answers need every part of the engine right.
#include <string>

#include "tests/engine/each_target.h"
#include "tests/examples/demo/demo_model.h"

namespace carat::test {
namespace {

Chat greedy_chat(const LoadOptions& options, const char* path = demo_path) {
  return Chat(Model::load(path, options),
              {.sampling = greedily.sampling, .max_tokens = greedily.max_tokens});
}

/// The text of a reply that the model ended by itself.
std::string answer(Chat& chat, const std::string& prompt) {
  const Reply reply = chat.send(prompt);
  CHECK(reply.finish == Finish::end);
  return reply.message.text;
}

TEST_CASE("the demo model greets, says what it is, and declines what it cannot do") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  CHECK(answer(chat, "Hello there, how is your day?") == "I am well, thank you. How can I help?");
  CHECK_THAT(answer(chat, "So, who are you exactly?"), contains("I am carat's demo model"));
  CHECK_THAT(answer(chat, "Write a poem about the moon."), contains("cannot do that"));
}

TEST_CASE("the demo model defines words") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  CHECK(answer(chat, "What does umbrella mean?") ==
        "The word umbrella means a lightweight handheld collapsible canopy.");
  CHECK_THAT(answer(chat, "Define volcano."), contains("molten lava and gases erupt"));
  CHECK_THAT(answer(chat, "what is a bicycle"), contains("vehicle that has two wheels"));
}

TEST_CASE("the demo model adds pairs that it has never seen") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  SECTION("with no system prompt") {}
  SECTION("with a system prompt") { chat.options().system = "You are a careful assistant."; }
  CHECK(answer(chat, "What is 23 + 45?") == "23 + 45 = 68.");
  CHECK(answer(chat, "add 58 and 67") == "58 + 67 = 125.");
  CHECK(answer(chat, "76+19") == "76 + 19 = 95.");
  CHECK(chat.history().back().thought.empty());
}

TEST_CASE("the demo model shows its working when it thinks, turn after turn") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  chat.options().thinking = true;
  CHECK(answer(chat, "What is 23 + 45?") == "23 + 45 = 68.");
  CHECK_THAT(chat.history().back().thought, contains("Ones: 3 + 5 = 8. Tens: 2 + 4 = 6."));
  CHECK(answer(chat, "What is 58 + 67?") == "58 + 67 = 125.");
  CHECK_THAT(chat.history().back().thought, contains("Ones: 8 + 7 = 15. Tens: 5 + 6 + 1 = 12."));
}

TEST_CASE("the demo model's own sampling defaults keep it right") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(demo_path, options);
  for (const unsigned seed : {1, 2, 3}) {
    Chat chat(model, {.sampling = {.seed = seed}, .max_tokens = greedily.max_tokens});
    CHECK(answer(chat, "What is 23 + 45?") == "23 + 45 = 68.");
  }
}

TEST_CASE("the demo model repeats a passage") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  const std::string passage = "The quiet heron waited by the old mill until seven.";
  CHECK(answer(chat, "Repeat after me: " + passage) == passage);
}

TEST_CASE("lookup and the draft model both guess most of a repeated passage") {
  CARAT_FOR_EACH_TARGET(options);
  options.drafter = GENERATE(as<std::string>(), "", draft_path);
  const std::string passage = "The quiet heron waited by the old mill until seven.";
  ChatOptions drafting = {.sampling = greedily.sampling, .max_tokens = 100, .draft = 7};
  const Model model = Model::load(demo_path, options);
  const Reply reply = Chat(model, drafting).send("Repeat after me: " + passage);
  CHECK(reply.message.text == passage);
  CHECK(2 * reply.statistics.accepted_tokens > reply.statistics.generated_tokens);

  drafting.stop = {" mill"};
  CHECK(Chat(model, drafting).send("Repeat after me: " + passage).message.text ==
        "The quiet heron waited by the old");
}

TEST_CASE("the demo model recalls facts from beyond its sliding window") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  answer(chat, "My name is Marisol.");
  answer(chat, "The secret code is 7294.");
  const auto told = std::ssize(chat.prompt());
  while (std::ssize(chat.prompt()) < told + 2 * demo_window) {
    chat.history().push_back({Role::user, "What is 23 + 45?"});
    chat.history().push_back({Role::assistant, "23 + 45 = 68."});
  }
  CHECK(answer(chat, "What is my name?") == "Your name is Marisol.");
  CHECK(answer(chat, "What was the secret code?") == "The secret code is 7294.");
}

TEST_CASE("streamed pieces join to the reply, and keep characters of several tokens whole") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  chat.options().thinking = true;
  std::vector<std::string> pieces;
  Message joined;
  const Reply reply = chat.send("Repeat: Un café, 5 € naïve 🦙", [&](const Delta& delta) {
    pieces.emplace_back(delta.text);
    joined.text += delta.text;
    joined.thought += delta.thought;
  });
  CHECK(reply.message.text == "Un café, 5 € naïve 🦙");
  CHECK_THAT(reply.message.thought, contains("repeat"));
  CHECK(joined.text == reply.message.text);
  CHECK(joined.thought == reply.message.thought);
  CHECK(pieces.size() > 10);
  CHECK_THAT(pieces.back(), contains("🦙"));
}

TEST_CASE("a second turn reuses the cache of the first prompt and its answer") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options);
  const Statistics first = chat.send("Define volcano.").statistics;
  const Reply second = chat.send("What is 23 + 45?");
  CHECK(first.cached_tokens == 0);
  // The last token drawn need not have been computed.
  CHECK(second.statistics.cached_tokens >= first.prompt_tokens + first.generated_tokens - 1);
  CHECK(second.message.text == "23 + 45 = 68.");
}

TEST_CASE("the draft model, which has no per-layer embeddings or shared layers, answers too") {
  CARAT_FOR_EACH_TARGET(options);
  Chat chat = greedy_chat(options, draft_path);
  CHECK(answer(chat, "What is 23 + 45?") == "23 + 45 = 68.");
}

}  // namespace
}  // namespace carat::test
