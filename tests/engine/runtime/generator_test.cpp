// What an answer can be asked for beside its text, through both Chat and Scheduler.
#include <cmath>
#include <stdexcept>

#include "tests/engine/runtime/support.h"
#include "tests/examples/demo/demo_model.h"

namespace carat::test {
namespace {

const Tool tide_tool = {"tide", "Tide height.", R"({"type":"object","required":["port"],
  "properties":{"port":{"type":"string","description":"Port name"}}})"};

struct Answers {
  /// Returns a Chat's reply, after checking that a Scheduler gives the same.
  Reply to(const std::vector<Message>& history, const Chat::OnDelta& on_delta = {}) {
    Chat chat(model, options);
    chat.history() = history;
    Reply reply = chat.respond(on_delta);
    last = chat.history().back();
    const Reply other = Scheduler(model).chat(history, options).wait();
    CHECK(other.message.text == reply.message.text);
    CHECK(other.message.thought == reply.message.thought);
    CHECK(other.message.calls == reply.message.calls);
    CHECK(other.reason == reply.reason);
    CHECK(other.statistics.thought_tokens == reply.statistics.thought_tokens);
    return reply;
  }

  Token token(std::string_view spelling) const { return model.tokenizer().find(spelling).value(); }

  static Model load() {
    LoadOptions load = targets().front();
    load.batch = 8;  // so few rows have the same bits however they are combined
    load.drafter = draft_path;
    return Model::load(demo_path, load);
  }

  Model model = load();
  ChatOptions options = {.sampling = {.temperature = 0}, .max_tokens = 100, .draft = 0};
  Message sum = {.text = "What is 23 + 45?"};
  Message last;  ///< of the Chat's history
};

TEST_CASE_METHOD(Answers, "a thought ends at its budget, with or without a draft or a schema") {
  options.thinking = true;
  const Reply free = to({sum});
  REQUIRE(free.statistics.thought_tokens > 9);
  options.schema = GENERATE(as<std::optional<std::string>>(), std::nullopt, R"({"enum":[68]})");
  options.max_tokens = 40;
  for (const int budget : {0, 1, 9}) {
    options.thinking_budget = budget;
    options.draft = 0;
    const Reply reply = to({sum});
    CHECK(reply.statistics.thought_tokens == budget);
    CHECK(std::ssize(model.tokenizer().encode(reply.message.thought)) == budget);
    CHECK(free.message.thought.starts_with(reply.message.thought));
    CHECK((options.schema ? reply.message.text == "68" : !reply.message.text.empty()));
    options.draft = 7;
    const Message drafted = to({sum}).message;
    CHECK((drafted.text == reply.message.text && drafted.thought == reply.message.thought));
  }
  options.thinking_budget = -1;
  CHECK_THROWS_WITH(to({sum}), contains("thinking_budget: expected 0 or more"));
}

TEST_CASE_METHOD(Answers, "a model that has spent its budget cannot open another thought") {
  options.thinking_budget = 0;
  options.sampling.logit_bias = {{token("<|channel>"), 100}};
  CHECK(to({sum}).message.text == "23 + 45 = 68.");
}

TEST_CASE_METHOD(Answers, "an answer that is cut anywhere can be continued") {
  options.thinking = true;
  const Reply whole = to({sum});
  CHECK(whole.reason == FinishReason::end_of_turn);
  options.continue_final_message = true;
  for (const int cut : {8, whole.statistics.generated_tokens - 4}) {
    options.max_tokens = cut;
    const Reply start = to({sum});
    CHECK(start.reason == FinishReason::length);
    options.max_tokens = 100;
    const Message rest = to({sum, start.message}).message;
    CHECK(start.message.text + rest.text == whole.message.text);
    CHECK(start.message.thought + rest.thought == whole.message.thought);
    CHECK((last.text == whole.message.text && last.thought == whole.message.thought));
  }

  Chat chat(model, options);
  chat.history() = {sum, {Role::assistant, "23 +"}};
  CHECK_THROWS_WITH(chat.respond([](const Delta&) { throw std::runtime_error("gone"); }), "gone");
  CHECK((chat.history().size() == 2 && chat.history().back().text == "23 +"));
}

TEST_CASE_METHOD(Answers, "a schema covers the whole of a message that is continued") {
  options.continue_final_message = true;
  options.schema = R"({"enum":["left","right"]})";
  CHECK(to({sum, {Role::assistant, "\"ri"}}).message.text == "ght\"");
  CHECK(to({sum, {Role::assistant, "\"le"}}).message.text == "ft\"");
  CHECK_THROWS_WITH(to({sum, {Role::assistant, "Sure"}}), contains("not the start of a value"));
}

TEST_CASE_METHOD(Answers, "a call is streamed in pieces, even if its opening marker is missing") {
  options.tools = {tide_tool};
  options.stream_calls = true;
  if (GENERATE(false, true)) {
    // With a bias from 5 to 7, the model writes "call" in place of the marker, and only there.
    const Token word = model.tokenizer().encode("call").front();
    options.sampling.logit_bias = {{token("<|tool_call>"), -100}, {word, 6}};
  }
  std::vector<CallDelta> pieces;
  const Reply reply = to({{.text = "Tide at Brest?"}}, [&](const Delta& delta) {
    pieces.insert(pieces.end(), delta.call_deltas.begin(), delta.call_deltas.end());
  });
  CHECK(reply.message.text.empty());
  CHECK(reply.reason == FinishReason::tool_calls);
  REQUIRE(reply.message.calls == std::vector<ToolCall>{{"tide", R"({"port":"Brest"})"}});
  REQUIRE(pieces.size() > 3);
  CHECK(pieces.front().name == "tide");
  std::string arguments;
  for (const CallDelta& piece : pieces) arguments += piece.arguments;
  CHECK(arguments == reply.message.calls.front().arguments);
}

/// Checks a reply's prompt log probabilities against the logits of one feed.
void check_scores(const Reply& reply, const Model& model, std::span<const Token> prompt) {
  Sequence sequence(model);
  sequence.feed(prompt, Logits::all);
  REQUIRE(reply.prompt_logprobs.size() == prompt.size() - 1);
  for (std::size_t at = 1; at < prompt.size(); ++at) {
    const auto logits = sequence.logits().subspan((at - 1) * vocabulary_size, vocabulary_size);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    const auto& [chosen, best] = reply.prompt_logprobs[at - 1];
    REQUIRE(chosen.token == prompt[at]);
    REQUIRE(std::abs(chosen.logprob - (logits[prompt[at]] - std::log(total))) < 1e-4);
    REQUIRE((best.size() == 2 && logits[best[0].token] == *std::ranges::max_element(logits)));
  }
}

TEST_CASE("every token of a prompt is scored, whatever is cached and however it is chunked") {
  CARAT_FOR_EACH_TARGET(options);
  options.batch = 8;  // so few rows have the same bits however they are combined
  options.context = 137;
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const Scheduler scheduler(model);
  for (const int size : {136, 137, 1, 2, 9}) {
    const std::vector<Token> prompt = sample_tokens(size);
    for (const int max_tokens : {0, 3}) {
      CompletionOptions asked = {greedy_without_end(), max_tokens};
      const Reply plain = scheduler.complete(prompt, asked).wait();
      asked.prompt_logprobs = 2;
      const Reply scored = scheduler.complete(prompt, asked).wait();
      CHECK(plain.prompt_logprobs.empty());
      CHECK((scored.message.text == plain.message.text && scored.reason == plain.reason));
      check_scores(scored, model, prompt);
    }
  }
  CHECK_THROWS_WITH(scheduler.complete(sample_tokens(2), {.prompt_logprobs = 21}),
                    contains("prompt_logprobs: expected 0 to 20"));
}

TEST_CASE("a prompt that is preempted is still scored once") {
  LoadOptions options = targets().front();
  options.batch = 8;  // so few rows have the same bits however they are combined
  options.context = 256;
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const Scheduler scheduler(
      model, {.cache = model.info().host_memory.cache + model.info().gpu_memory.cache});
  std::vector<Request> requests;
  requests.reserve(3);
  for (int variant = 0; variant < 3; ++variant) {
    requests.push_back(scheduler.complete(sample_tokens(250 - variant, variant),
                                          {.max_tokens = 1, .prompt_logprobs = 2}));
  }
  std::vector<Reply> replies;
  replies.reserve(3);
  for (Request& request : requests) replies.push_back(request.wait());
  CHECK(scheduler.status().preemptions > 0);
  for (int variant = 0; variant < 3; ++variant)
    check_scores(replies[variant], model, sample_tokens(250 - variant, variant));
}

}  // namespace
}  // namespace carat::test
