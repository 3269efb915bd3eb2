// Chat on a running model. The format itself is tested with the rest of the text.
#include <algorithm>
#include <future>
#include <optional>
#include <set>
#include <thread>

#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

ChatOptions greedy(int max_tokens) {
  return {.sampling = {.temperature = 0}, .max_tokens = max_tokens};
}

TEST_CASE("a chat has exactly one BOS, whatever the file says") {
  EditedModel edited("tiny-e.qat");
  SECTION("true") {}
  SECTION("false") { edited.set("tokenizer.ggml.add_bos_token", false); }
  SECTION("absent") { edited.erase_key("tokenizer.ggml.add_bos_token"); }
  const Model model = Model::load(edited.save(), targets().front());

  Chat chat(model, greedy(4));
  const Reply reply = chat.send("<bos>hello");
  chat.history().pop_back();
  const std::vector<Token> prompt = chat.prompt();
  CHECK(reply.statistics.prompt_tokens == std::ssize(prompt));
  CHECK(prompt.front() == model.tokenizer().bos());
  CHECK(std::ranges::count(prompt, model.tokenizer().bos()) == 1);
}

TEST_CASE("empty braces are sent as an empty text") {
  Chat chat(Model::load(model_path("tiny-e.qat"), targets().front()), greedy(1));
  chat.send({});
  CHECK(chat.history().front().role == Role::user);
  CHECK(chat.history().front().text.empty());
}

TEST_CASE("each turn of a chat computes only what follows the last prompt") {
  CARAT_FOR_EACH_TARGET(options);
  for (const std::string name : {"tiny-e.qat", "tiny-dense.qat"}) {
    CAPTURE(name);
    const int empty_thought = name == "tiny-e.qat" ? 0 : 10;  // which history does not replay
    Chat chat(Model::load(model_path(name), options), greedy(150));
    int last_prompt = 0;
    for (const char* message : {"why is the sky blue?", "and the sea?", "thank you"}) {
      std::string streamed;
      const Reply reply = chat.send(message, [&](const Delta& delta) { streamed += delta.text; });
      CHECK(streamed == reply.message.text);
      CHECK(reply.statistics.cached_tokens >= last_prompt - empty_thought);
      last_prompt = reply.statistics.prompt_tokens;
      chat.history().back().text = "a short answer";
      chat.options().max_tokens = 10;  // one answer of many windows is enough
    }
  }
}

TEST_CASE("chats and requests of one model share a prefix, and answer as they would without") {
  CARAT_FOR_EACH_TARGET(options);
  options.batch = 8;  // so few rows have the same bits however they are combined
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  ChatOptions asked = greedy(4);
  asked.system = std::string(150, '7');
  const std::string long_message(150, '8');

  std::optional<Chat> first(std::in_place, model, asked);
  CHECK(first->send(long_message).statistics.cached_tokens == 0);
  const Reply second = Chat(model, asked).send("hello");
  CHECK(second.statistics.cached_tokens == 128);
  Chat cold(Model::load(model_path("tiny-e.qat"), options), asked);
  CHECK(second.message.text == cold.send("hello").message.text);

  // The first has lost nothing by it, and what it has computed outlives it.
  first->history().pop_back();
  const Statistics again = first->respond().statistics;
  CHECK(again.cached_tokens == again.prompt_tokens - 1);
  first.reset();
  const std::vector<Message> history = {{.text = long_message}};
  CHECK(Scheduler(model).chat(history, asked).wait().statistics.cached_tokens ==
        (again.prompt_tokens - 1) / 64 * 64);
}

TEST_CASE("a stop string ends a chat's generation where it happens") {
  LoadOptions options = targets().front();
  options.batch = 8;  // so few rows have the same bits however they are combined
  Chat chat(Model::load(model_path("tiny-e.qat"), options), greedy(9));
  chat.options().stop = {chat.send("hello").message.text};
  chat.options().max_tokens = 600;
  chat.history().clear();
  const Reply reply = chat.send("hello");
  CHECK((reply.finish == Finish::end && reply.message.text.empty()));
  CHECK(reply.statistics.generated_tokens <= 9);
}

TEST_CASE("a chat and a sequence compute on their caller's thread, and a scheduler on its own") {
  std::set<std::thread::id> threads;
  LoadOptions options = targets().front();
  options.on_layer = [&](int, int, std::span<float>) {
    threads.insert(std::this_thread::get_id());
  };
  const Model model = Model::load(model_path("tiny-e.qat"), options);

  Chat(model, greedy(2)).send("hello");
  Sequence(model).feed(sample_tokens(3));
  Sequence(model).generate(sample_tokens(3), {.max_tokens = 2}, {});
  CHECK(threads == std::set{std::this_thread::get_id()});
  Scheduler(model).complete(sample_tokens(3), {.max_tokens = 2}).wait();
  CHECK(threads.size() == 2);
}

TEST_CASE("a message that overflows the context leaves the chat as it was") {
  CARAT_FOR_EACH_TARGET(options);
  options.context = 100;
  Chat chat(Model::load(model_path("tiny-e.qat"), options), greedy(4));
  chat.send("hello");
  CHECK_THROWS_AS(chat.send(std::string(100, '7')), ContextFull);
  CHECK(chat.history().size() == 2);
  CHECK(chat.send("again").statistics.cached_tokens > 0);
}

TEST_CASE("chats on several threads answer as they do alone, each on its own thread") {
  CARAT_FOR_EACH_TARGET(options);
  options.batch = 8;  // so few rows have the same bits however they are combined
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const auto converse = [&](int id) {
    // Some take candidates and some whole rows of logits.
    Chat chat(model, {.sampling = {.top_k = id % 3 * 20, .seed = id}, .max_tokens = 20});
    std::string transcript;
    const auto record = [&, caller = std::this_thread::get_id()](const Delta& delta) {
      transcript += std::this_thread::get_id() == caller ? delta.text : "on another thread";
    };
    for (const char* message : {"hello", "go on"}) chat.send(message + std::to_string(id), record);
    return transcript;
  };

  std::vector<std::future<std::string>> running(6);
  for (int id = 0; id < 6; ++id) running[id] = std::async(std::launch::async, converse, id);
  for (const std::future<std::string>& chat : running) chat.wait();
  for (int id = 0; id < 6; ++id) {
    const std::string alone = converse(id);
    CHECK_FALSE(alone.empty());
    CHECK(running[id].get() == alone);
  }
}

}  // namespace
}  // namespace carat::test
