#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <random>
#include <thread>

#include "tests/engine/runtime/support.h"

namespace carat::test {
namespace {

constexpr int page = 64;

CompletionOptions exactly(int tokens) { return {greedy_without_end(), tokens}; }

std::size_t one_context(const Model& model) {
  return model.info().host_memory.cache + model.info().gpu_memory.cache;
}

/// As small a cache as the model can have.
SchedulerOptions scarce(const Model& model) { return {.cache = one_context(model)}; }

SchedulerStatus status_once_idle(const Scheduler& scheduler) {
  SchedulerStatus status = scheduler.status();
  for (; status.running + status.waiting > 0; status = scheduler.status())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return status;
}

bool has_leaked(const Scheduler& scheduler) {
  const SchedulerStatus status = status_once_idle(scheduler);
  return status.used_bytes != status.reusable_bytes;
}

/// How far the reply's first log probabilities are from those of a cold run, as for logits.
double error_against_cold_run(const Reply& reply, const Model& model,
                              std::span<const Token> prompt) {
  const Floats logits = last_logits(model, prompt);
  double total = 0;
  double squares = 0;
  for (const double logit : logits) {
    total += std::exp(logit);
    squares += logit * logit;
  }
  double error = 0;
  const std::vector<Logprob>& best = reply.logprobs.at(0).best;
  for (const Logprob& entry : best)
    error += std::pow(logits[entry.token] - std::log(total) - entry.logprob, 2);
  return std::sqrt(error / static_cast<double>(best.size()) / (squares / vocabulary_size));
}

std::vector<Token> joined(std::vector<Token> start, std::size_t keep,
                          const std::vector<Token>& end) {
  start.resize(keep);
  start.insert(start.end(), end.begin(), end.end());
  return start;
}

TEST_CASE("a request resumes within a page of where it departs, with a cold run's logits") {
  CARAT_FOR_EACH_TARGET(options);
  options.context = 1024;
  const Model model = Model::load(model_path(GENERATE("tiny-e.F32", "tiny-dense.F32")), options);
  const Scheduler scheduler(model);
  const auto cached_of = [&](const std::vector<Token>& prompt, int answer = 1) {
    CompletionOptions asked = exactly(answer);
    asked.logprobs = 20;
    const Reply reply = scheduler.complete(prompt, asked).wait();
    CHECK(is_within(error_against_cold_run(reply, model, prompt), against_itself));
    return reply.statistics.cached_tokens;
  };

  const std::vector<Token> first = sample_tokens(140);
  const std::vector<Token> second = joined(first, 136, sample_tokens(120, 1));
  CHECK(cached_of(first, 130) == 0);           // a turn of many windows
  CHECK(cached_of(sample_tokens(9, 3)) == 0);  // an unrelated request
  CHECK(cached_of(second) == 2 * page);        // its thoughts dropped
  CHECK(cached_of(second) == 3 * page);        // regenerated
  CHECK(cached_of(joined(second, 200, sample_tokens(9, 2))) ==
        3 * page);  // the last message edited
  CHECK_FALSE(has_leaked(scheduler));
}

TEST_CASE("the second turn of 8,000 tokens computes what is new, and at most a page more") {
  LoadOptions options = targets().front();
  options.context = 9000;
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const Scheduler scheduler(model, scarce(model));
  for (const bool thinking : {false, true}) {
    const ChatOptions asked = {
        .thinking = thinking, .sampling = greedy_without_end(), .max_tokens = 300};
    Chat chat(model, asked);
    std::vector<Message>& history = chat.history();
    history = {{Role::user, std::string(8000, '7')}};
    const std::vector<Token> first = chat.prompt();
    const Reply answer = scheduler.chat(history, asked).wait();
    scheduler.complete(sample_tokens(20), exactly(5)).wait();

    history.push_back({Role::assistant, "Seven.", answer.message.text});
    history.push_back({Role::user, "Again?"});
    const std::vector<Token> second = chat.prompt();
    const auto common = std::ranges::mismatch(first, second).in1 - first.begin();
    const std::uint64_t before = status_once_idle(scheduler).computed_tokens;
    const Reply reply = scheduler.chat(history, {.thinking = thinking, .max_tokens = 1}).wait();
    const auto computed = static_cast<int>(status_once_idle(scheduler).computed_tokens - before);
    CHECK(common > 8000);
    CHECK(computed <= std::ssize(second) - common + page);
    CHECK(computed == std::ssize(second) - reply.statistics.cached_tokens);
  }
}

TEST_CASE("200 different prompts keep to the budget, and the latest stay cached") {
  LoadOptions options = targets().front();
  options.context = 256;
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const std::size_t budget = 2 * one_context(model);
  const Scheduler scheduler(model, {.cache = budget});
  const auto cached_of = [&](int variant) {
    return scheduler.complete(sample_tokens(70, variant), exactly(1))
        .wait()
        .statistics.cached_tokens;
  };
  std::size_t most = 0;
  for (int variant = 0; variant < 200; ++variant) {
    cached_of(variant);
    most = std::max(most, scheduler.status().used_bytes);
  }
  CHECK((most <= budget && most > budget / 2));
  CHECK(cached_of(198) == page);
  CHECK(cached_of(0) == 0);
  CHECK_THROWS_WITH(Scheduler(model, {.cache = 1000}), contains("context of 256 tokens"));
}

TEST_CASE("requests that do not fit together take turns, and answer as they do alone") {
  LoadOptions options = targets().front();
  options.context = 192;
  options.batch = 8;  // so few rows have the same bits however they are combined
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const auto submit = [](const Scheduler& scheduler, int id) {
    CompletionOptions asked = exactly(50);
    if (id % 2 == 0) asked.logprobs = 0;  // which takes whole rows
    return scheduler.complete(sample_tokens(20, id), asked);
  };
  const Scheduler crowded(model, scarce(model));
  std::vector<Request> requests;
  requests.reserve(6);
  for (int id = 0; id < 6; ++id) requests.push_back(submit(crowded, id));
  CHECK(status_once_idle(crowded).preemptions > 0);
  CHECK_FALSE(has_leaked(crowded));
  for (int id = 0; id < 6; ++id) {
    const Reply reply = requests[id].wait();
    CHECK(reply.statistics.generated_tokens == 50);
    CHECK(reply.message.text == submit(Scheduler(model), id).wait().message.text);
  }
}

TEST_CASE("requests end although a sequence or another scheduler holds their share of the cache") {
  LoadOptions options = targets().front();
  options.context = 8 * page;
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  Sequence idle(model);
  idle.feed(sample_tokens(7 * page));
  const Scheduler first(model, scarce(model));
  const Scheduler second(model, scarce(model));
  std::vector<Request> requests;
  for (int i = 1; i <= 4; ++i)
    requests.push_back(
        (i % 2 == 0 ? first : second).complete(sample_tokens(6 * page, i), exactly(page)));
  for (Request& request : requests) CHECK(request.wait().statistics.generated_tokens == page);
}

TEST_CASE("a long prompt holds up neither an answer nor a short prompt, and stops when dropped") {
  LoadOptions options = targets().front();
  options.batch = 32;
  const Scheduler scheduler(Model::load(model_path("tiny-e.qat"), options),
                            {.parallel = 2, .queue = 1});
  constexpr int length = 40000;  // far more than is computed by the end of the test
  std::optional<Request> slow = scheduler.complete(sample_tokens(length), exactly(1));
  CHECK(scheduler.complete(sample_tokens(10, 1), exactly(20)).wait().finish == Finish::length);

  std::optional<Request> endless = scheduler.complete(sample_tokens(10, 2), exactly(length));
  Request queued = scheduler.complete(sample_tokens(10, 3), exactly(1));
  CHECK_THROWS_AS(scheduler.complete(sample_tokens(10, 4)), QueueFull);
  std::stop_source source;
  source.request_stop();
  CHECK(queued.wait({}, {source.get_token()}).finish == Finish::stopped);
  CHECK_THROWS_WITH(queued.wait(), contains("already"));
  while (scheduler.status().waiting > 0) std::this_thread::yield();

  slow.reset();
  endless.reset();
  const std::uint64_t before = scheduler.status().batches;
  const SchedulerStatus after = status_once_idle(scheduler);
  CHECK(after.batches <= before + 1);
  CHECK(after.computed_tokens < length);
  CHECK_FALSE(has_leaked(scheduler));
}

TEST_CASE("a short prompt does not queue behind long ones that have yet to start") {
  LoadOptions options = targets().front();
  options.batch = 8;
  const Scheduler scheduler(Model::load(model_path("tiny-e.qat"), options),
                            {.parallel = GENERATE(2, 4)});
  constexpr int length = 40000;  // far more than is computed by the end of the test
  std::vector<Request> long_ones;
  long_ones.reserve(12);
  for (int i = 1; i <= 12; ++i)
    long_ones.push_back(scheduler.complete(sample_tokens(length, i), {.draft = 0}));
  for (const int size : {100, 20, 21})
    CHECK(scheduler.complete(sample_tokens(size), exactly(2)).wait().finish == Finish::length);
  CHECK(scheduler.status().generated_tokens == 6);
}

TEST_CASE("a stop string ends each of several requests that nobody waits for") {
  LoadOptions options = targets().front();
  options.batch = 8;  // so few rows have the same bits however they are combined
  const Scheduler scheduler(Model::load(model_path("tiny-e.qat"), options));
  CompletionOptions asked = {{.seed = 1, .logit_bias = greedy_without_end().logit_bias}, 9};
  const std::string start = scheduler.complete(sample_tokens(5), asked).wait().message.text;
  asked.max_tokens = 600;
  asked.stop = {start};

  std::array requests = {scheduler.complete(sample_tokens(5), asked),
                         scheduler.complete(sample_tokens(5), asked)};
  const std::uint64_t generated = status_once_idle(scheduler).generated_tokens - 9;
  CHECK(generated <= 18);
  for (Request& request : requests) {
    const Reply reply = request.wait();
    CHECK(reply.statistics.generated_tokens == static_cast<int>(generated / 2));
    CHECK((reply.finish == Finish::end && reply.message.text.empty()));
  }
}

TEST_CASE("bad requests are refused at once, and a failure touches no other request") {
  CARAT_FOR_EACH_TARGET(options);
  options.context = 100;
  constexpr Token poisoned = 900;
  EditedModel edited("tiny-e.F32");
  std::ranges::fill(edited.tensor("per_layer_token_embd").row(poisoned), std::byte{0xFF});
  const Scheduler scheduler(Model::load(edited.save(), options));
  CHECK_THROWS_AS(scheduler.complete(sample_tokens(101)), ContextFull);
  CHECK_THROWS_WITH(scheduler.complete({}), contains("empty"));
  CHECK_THROWS_WITH(scheduler.complete(sample_tokens(3), {.logprobs = 21}), contains("logprobs"));
  CHECK_THROWS_WITH(scheduler.complete(sample_tokens(3), {{.logit_bias = {{2048, 1}}}}),
                    contains("2048"));

  Sampling sound = greedy_without_end();
  sound.logit_bias.push_back({poisoned, -100});
  Request good = scheduler.complete(std::vector<Token>{2, 600}, {sound});
  CHECK_THROWS_WITH(scheduler.complete(std::vector<Token>{2, poisoned, 601}).wait(),
                    contains("not finite"));
  const Reply reply = good.wait();
  CHECK((reply.finish == Finish::context && reply.statistics.generated_tokens == 98));
  CHECK_FALSE(has_leaked(scheduler));
}

TEST_CASE("callers on many threads, some of whom leave, get their own answers", "[threads]") {
  LoadOptions options = targets().front();
  options.context = 256;
  options.batch = 8;
  options.threads = 1;  // ThreadSanitizer cannot see OpenMP's barriers
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const std::vector<Message> history = {{Role::user, std::string(60, '7')}};
  const auto options_for = [](int kind) {
    ChatOptions asked = {.sampling = {.seed = kind}, .max_tokens = 12};
    if (kind == 0) asked.schema = R"({"items":{"type":"integer"}})";
    return asked;
  };
  std::vector<std::string> alone(3);
  for (int kind = 0; kind < 3; ++kind)
    alone[kind] = Chat(model, options_for(kind)).send(history[0].text).message.text;

  const Scheduler scheduler(model, scarce(model));
  const auto call = [&](int id) {
    std::mt19937 random(id);
    bool is_right = true;
    for (int round = 0; round < 4; ++round) {
      const auto kind = static_cast<int>(random() % 3);
      auto patience = static_cast<int>(random() % 20);
      Request request = scheduler.chat(history, options_for(kind));
      if (patience == 0) continue;
      std::stop_source source;
      const auto count = [&](const Delta&) {
        if (--patience == 0) source.request_stop();
      };
      const Reply reply = request.wait(count, {source.get_token()});
      is_right &= reply.finish == Finish::stopped || reply.message.text == alone[kind];
    }
    return is_right;
  };
  std::vector<std::future<bool>> callers(16);
  for (int id = 0; id < 16; ++id) callers[id] = std::async(std::launch::async, call, id);
  for (std::future<bool>& caller : callers) CHECK(caller.get());
  CHECK_FALSE(has_leaked(scheduler));
  CHECK(scheduler.status().cached_tokens > 0);
}

}  // namespace
}  // namespace carat::test
