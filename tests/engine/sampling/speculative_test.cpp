// Drafts change the time and nothing else.
#include <algorithm>
#include <future>

#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

Sampling endless(float temperature) {
  return {.temperature = temperature,
          .repeat_penalty = 1.1F,
          .seed = 7,
          .logit_bias = {{1, -100}, {50, -100}, {106, -100}}};
}

struct Written {
  std::vector<Token> tokens;  ///< the prompt's too
  Generation generation;
};

Written written(const Model& model, std::span<const Token> prompt, const GenerateOptions& options) {
  Sequence sequence(model);
  const Generation generation = sequence.generate(prompt, options, {});
  return {{sequence.tokens().begin(), sequence.tokens().end()}, generation};
}

/// Makes drafts right but at scattered positions, so that every count of them gets accepted.
auto replay(const std::vector<Token>& right) {
  return [&right](std::span<const Token> tokens, std::span<Token> draft) {
    for (std::size_t i = 0, at = tokens.size(); i < draft.size(); ++i, ++at)
      draft[i] = at * at % 23 < 3 ? right.at(at) ^ 1 : right.at(at);
  };
}

Model with_assistant(const std::string& name, LoadOptions options) {
  options.drafter = model_path("assistant-" + name);
  return Model::load(model_path(name), options);
}

TEST_CASE("every draft length gives the same tokens, across window and page edges") {
  CARAT_FOR_EACH_TARGET(options);
  const auto [name, temperature] = GENERATE(
      table<std::string, float>({{"tiny-e.qat", 0}, {"tiny-dense.qat", 1}, {"tiny-moe.qat", 1}}));
  const Model model = with_assistant(name, options);
  // A GPU splits its keys differently past 256.
  const std::vector<Token> prompt = sample_tokens(options.device == Device::cuda ? 225 : 100);
  const Written plain = written(model, prompt, {endless(temperature), 50, 0});
  CHECK(plain.generation.statistics.drafted_tokens == 0);

  for (int length = 1; length <= 7; ++length) {
    CAPTURE(name, length);
    const Written drafted =
        written(model, prompt, {endless(temperature), 50, length, replay(plain.tokens)});
    CHECK(drafted.tokens == plain.tokens);
    const Statistics& counts = drafted.generation.statistics;
    CHECK(counts.generated_tokens == 50);
    CHECK(counts.accepted_tokens >= 15);
    CHECK(counts.accepted_tokens < counts.drafted_tokens);
  }
}

TEST_CASE("each source of drafts gives the same tokens, at a fixed length and at its own") {
  LoadOptions options = targets().front();
  options.gpu_layers = GENERATE(std::optional<int>(), 2);
  const std::vector<Token> prompt = sample_tokens(40);
  // Few tokens to choose from, and the whole row to choose them by, so that lookup finds matches.
  const Sampling sampling = {
      .temperature = 5, .top_k = 0, .seed = 3, .logit_bias = {{600, 100}, {601, 100}, {602, 100}}};
  const auto path = model_path("tiny-e.qat");
  const Written plain = written(Model::load(path, options), prompt, {sampling, 80, 0});
  REQUIRE(plain.tokens.size() == 120);

  for (const std::string drafter : {"", "assistant-tiny-e.qat", "tiny-dense.qat"}) {
    CAPTURE(drafter);
    if (!drafter.empty()) options.drafter = model_path(drafter);
    const Model model = Model::load(path, options);
    const Written fixed = written(model, prompt, {sampling, 80, 4});
    CHECK(fixed.generation.statistics.drafted_tokens > 20);
    CHECK(fixed.tokens == plain.tokens);
    CHECK(written(model, prompt, {sampling, 80}).tokens == plain.tokens);
  }
}

TEST_CASE("a model that drafts for itself is right, turn after turn and past its own context") {
  LoadOptions options = targets().front();
  const auto path = model_path("tiny-dense.F32");
  Sampling greedy = endless(0);
  greedy.repeat_penalty = 1;
  options.drafter = path;
  const Model model = Model::load(path, options);
  std::vector<Token> prompt = sample_tokens(30);
  for (int turn = 0; turn < 2; ++turn) {
    const Written answer = written(model, prompt, {greedy, 41, 7});
    CHECK(answer.generation.statistics.accepted_tokens >= 30);
    prompt.assign(answer.tokens.begin(), answer.tokens.end() - 5);
  }

  options.drafter = EditedModel("tiny-dense.F32").set("gemma4.context_length", 48U).save();
  const Written far = written(Model::load(path, options), prompt, {greedy, 60, 7});
  CHECK(far.generation.statistics.drafted_tokens > 60);
  CHECK(far.tokens == written(model, prompt, {greedy, 60, 0}).tokens);
}

TEST_CASE("an answer that ends inside a draft leaves the sequence as it would have been") {
  LoadOptions options = targets().front();
  options.context = 70;
  const Model model = with_assistant("tiny-e.qat", options);
  const std::vector<Token> prompt = sample_tokens(55);
  const Written plain = written(model, prompt, {endless(1), {}, 0});
  const GenerateOptions drafting = {endless(1), {}, 7, replay(plain.tokens)};
  const Written full = written(model, prompt, drafting);
  CHECK(full.generation.finish == Finish::context);
  CHECK(full.tokens == plain.tokens);

  for (int kept = 2; kept < 10; ++kept) {
    const auto logits_after_stop = [&](const GenerateOptions& how) {
      Sequence sequence(model);
      int count = 0;
      sequence.generate(prompt, how, [&](Token) { return ++count < kept; });
      CHECK(std::ranges::equal(sequence.tokens(), std::span(plain.tokens).first(55 + kept)));
      sequence.feed(std::span(prompt).first(3));
      return Floats(sequence.logits().begin(), sequence.logits().end());
    };
    CHECK(std::ranges::equal(logits_after_stop(drafting), logits_after_stop({endless(1), {}, 0})));
  }
}

TEST_CASE("drafts change neither constrained answers nor log probabilities") {
  LoadOptions load = targets().front();
  load.drafter = model_path("tiny-e.qat");
  ChatOptions options = {.sampling = {.temperature = 0.2F, .seed = 5}, .max_tokens = 60};
  options.thinking = GENERATE(false, true);
  const std::string schema = R"({"type": "object", "required": ["a", "b"], "properties": {
      "a": {"type": "string", "maxLength": 40}, "b": {"type": "integer"}}})";
  SECTION("a schema") { options.schema = schema; }
  SECTION("a required call") {
    options.tools = {{"f", "", schema}};
    options.tool_use.mode = ToolUse::Mode::required;
  }
  SECTION("log probabilities") { options.logprobs = 2; }

  const auto reply_with = [&](int draft) {
    options.draft = draft;
    // A new model, since a cached prefix would change the prefill's batch, and so its rounding.
    return Chat(Model::load(model_path("tiny-e.qat"), load), options).send("Hello");
  };
  const Reply plain = reply_with(0);
  const Reply drafted = reply_with(5);
  CHECK(drafted.statistics.accepted_tokens > 0);
  CHECK(drafted.statistics.cached_tokens == 0);
  CHECK(drafted.message.text == plain.message.text);
  CHECK(drafted.message.thought == plain.message.thought);
  CHECK(drafted.message.calls == plain.message.calls);
  const auto score = [](const Logprobs& entry) { return entry.chosen.logprob; };
  CHECK(std::ranges::equal(drafted.logprobs, plain.logprobs, {}, score, score));
}

TEST_CASE("a stop string inside a draft ends the answer where it would have") {
  LoadOptions load = targets().front();
  load.drafter = model_path("tiny-e.qat");
  const Model model = Model::load(load.drafter, load);
  ChatOptions options = {.sampling = endless(0), .max_tokens = 40, .draft = 0};
  std::vector<std::string> pieces;
  Chat(model, options).send("Hello", [&](const Delta& delta) {
    if (!delta.text.empty()) pieces.emplace_back(delta.text);
  });
  REQUIRE(pieces.size() > 20);

  // One for each place in a draft of seven, each across two tokens.
  const int at = GENERATE(range(10, 18));
  options.stop = {pieces[at] + pieces[at + 1]};
  const Reply plain = Chat(model, options).send("Hello");
  options.draft = 7;
  const Reply drafted = Chat(model, options).send("Hello");
  CHECK(plain.statistics.generated_tokens < 40);
  CHECK(drafted.statistics.accepted_tokens > 0);
  CHECK(drafted.finish == plain.finish);
  CHECK(drafted.message.text == plain.message.text);
  CHECK(drafted.statistics.generated_tokens == plain.statistics.generated_tokens);
}

TEST_CASE("requests that draft together get their own answers, and leave a sound cache",
          "[threads]") {
  LoadOptions options = targets().front();
  options.context = 256;
  options.drafter =
      model_path(GENERATE(as<std::string>(), "assistant-tiny-dense.F32", "tiny-dense.F32"));
  const Model model = Model::load(model_path("tiny-dense.F32"), options);
  const auto answers = [&](const Scheduler& scheduler, int draft) {
    // Two streams of four rows are few enough to be exact, as are prompts of four tokens.
    std::vector<Request> requests;
    requests.reserve(6);
    for (int i = 0; i < 6; ++i) {
      requests.push_back(scheduler.complete(
          sample_tokens(4, i), {.sampling = endless(0), .max_tokens = 70, .draft = draft}));
    }
    std::vector<std::string> texts;
    texts.reserve(requests.size());
    for (Request& request : requests) texts.push_back(request.wait().message.text);
    return texts;
  };
  const std::vector<std::string> expected = answers(Scheduler(model, {.parallel = 2}), 0);

  const Scheduler scheduler(model, {.parallel = 2});
  CHECK(answers(scheduler, 3) == expected);
  const SchedulerStatus status = scheduler.status();
  CHECK(status.drafted_tokens > 200);
  CHECK(status.used_bytes == status.reusable_bytes);

  // The next turn resumes from a page that was written among rejected guesses.
  const Written first = written(model, sample_tokens(4), {endless(0), 66, 0});
  const Reply resumed = scheduler.complete(first.tokens, {endless(0), 4}).wait();
  CHECK(resumed.statistics.cached_tokens == 64);
  CHECK(expected.front().ends_with(resumed.message.text));

  auto other = std::async([&] { return written(model, sample_tokens(4), {endless(0), 66, 3}); });
  CHECK(written(model, sample_tokens(4), {endless(0), 66, 3}).tokens == first.tokens);
  CHECK(other.get().tokens == first.tokens);
}

}  // namespace
}  // namespace carat::test
