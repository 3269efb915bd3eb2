// What feed and generate promise, numbers apart.
#include <algorithm>
#include <limits>
#include <stdexcept>

#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

const GenerateOptions greedy_eight = {.sampling = {.temperature = 0}, .max_tokens = 8};

struct Answer {
  Generation generation;
  std::vector<Token> tokens;
};

Answer answer(Sequence& sequence, std::span<const Token> prompt,
              const GenerateOptions& options = greedy_eight, const Control& control = {}) {
  Answer result;
  const auto collect = [&](Token token) {
    result.tokens.push_back(token);
    return true;
  };
  result.generation = sequence.generate(prompt, options, collect, control);
  return result;
}

Answer answer(const Model& model, std::span<const Token> prompt,
              const GenerateOptions& options = greedy_eight) {
  Sequence sequence(model);
  return answer(sequence, prompt, options);
}

Token best_of(std::span<const float> logits) {
  return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
}

/// Whether what the sequence has cached agrees with its tokens.
bool is_consistent(Sequence& sequence, const Model& model) {
  sequence.feed(std::vector<Token>{700});
  return is_within(worst_row_error(sequence.logits(), last_logits(model, sequence.tokens())),
                   against_itself);
}

TEST_CASE("bad input is refused before anything changes") {
  CARAT_FOR_EACH_TARGET(options);
  options.context = 50;
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  Sequence sequence(model);
  sequence.feed(sample_tokens(20));
  const Floats before(sequence.logits().begin(), sequence.logits().end());

  const auto over_by_one = contains("51 tokens do not fit in the context of 50");
  CHECK_THROWS_WITH(sequence.feed(sample_tokens(31)), over_by_one);
  CHECK_THROWS_WITH(answer(sequence, sample_tokens(51)), over_by_one);
  CHECK_THROWS_AS(sequence.feed(sample_tokens(31)), ContextFull);
  CHECK_THROWS_WITH(sequence.feed(std::vector<Token>{5, 2048}), contains("0 to 2047, found 2048"));
  CHECK_THROWS_WITH(answer(sequence, std::vector<Token>{2, -1}), contains("found -1"));
  CHECK_THROWS_WITH(answer(sequence, {}), contains("empty"));
  CHECK_THROWS_WITH(answer(sequence, sample_tokens(3), {.max_tokens = -1}), contains("max_tokens"));
  CHECK_THROWS_AS(answer(sequence, sample_tokens(3), {.sampling = {.top_p = 7}}), Error);
  CHECK_THROWS_WITH(sequence.rewind(21), contains("0 to 20, found 21"));

  Sequence stranger(Model::load(model_path("tiny-e.qat"), options));
  const std::vector<Token> one = {700};
  using Feeds = std::vector<Sequence::Feed>;
  CHECK_THROWS_WITH(Sequence::feed_together(Feeds{{&sequence, one}, {&sequence, one}}),
                    contains("twice"));
  CHECK_THROWS_WITH(Sequence::feed_together(Feeds{{&sequence, one}, {&stranger, one}}),
                    contains("different models"));
  CHECK_THROWS_WITH(Sequence::feed_together(Feeds{{&sequence, one}, {}}), contains("no sequence"));

  CHECK(std::ranges::equal(sequence.tokens(), sample_tokens(20)));
  CHECK(std::ranges::equal(sequence.logits(), before));
  CHECK(sequence.feed(sample_tokens(30)));
}

TEST_CASE("a long feed reports progress, can be stopped, and survives a throwing callback") {
  CARAT_FOR_EACH_TARGET(options);
  options.batch = 32;
  const Model model = Model::load(model_path("tiny-e.F32"), options);
  const std::vector<Token> tokens = sample_tokens(80);
  Sequence sequence(model);

  SECTION("progress") {
    std::vector<std::pair<int, int>> reports;
    CHECK(sequence.feed(tokens, Logits::last, {.on_progress = [&](int done, int total) {
                          reports.emplace_back(done, total);
                        }}));
    CHECK(reports == std::vector<std::pair<int, int>>{{32, 80}, {64, 80}, {80, 80}});
  }
  SECTION("stop") {
    std::stop_source source;
    CHECK_FALSE(sequence.feed(tokens, Logits::all,
                              {source.get_token(), [&](int, int) { source.request_stop(); }}));
    CHECK(sequence.tokens().size() == 32);
    CHECK(sequence.logits().empty());
  }
  SECTION("throw") {
    sequence.feed(sample_tokens(10));
    const Control control = {.on_progress = [](int, int) { throw std::logic_error("mine"); }};
    CHECK_THROWS_AS(sequence.feed(tokens, Logits::last, control), std::logic_error);
    CHECK(sequence.tokens().size() == 10);
  }
  SECTION("its own tokens") {
    sequence.feed(sample_tokens(10));
    sequence.feed(sequence.tokens());
    CHECK(std::ranges::equal(sequence.tokens().last(10), sample_tokens(10)));
  }
  CHECK(is_consistent(sequence, model));
}

TEST_CASE("generation ends for each of its reasons, and leaves the sequence consistent") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(model_path("tiny-e.F32"), options);
  const std::vector<Token> prompt = sample_tokens(30);
  Sequence sequence(model);

  SECTION("length") {
    const Answer result = answer(sequence, prompt);
    CHECK(result.generation.finish == Finish::length);
    CHECK(result.generation.statistics.prompt_tokens == 30);
    CHECK(result.generation.statistics.generated_tokens == 8);
    CHECK(std::ranges::equal(sequence.tokens().subspan(30), result.tokens));
    CHECK(answer(sequence, prompt, {.max_tokens = 0}).tokens.empty());
  }
  SECTION("context") {
    options.context = 33;
    const Answer result = answer(Model::load(model_path("tiny-e.F32"), options), prompt);
    CHECK(result.generation.finish == Finish::context);
    CHECK(result.tokens.size() == 3);
  }
  SECTION("the callback says so") {
    CHECK(sequence.generate(prompt, greedy_eight, [](Token) { return false; }).finish ==
          Finish::stopped);
    CHECK(sequence.tokens().size() == 31);
  }
  SECTION("a stop before the first token") {
    std::stop_source source;
    source.request_stop();
    CHECK(answer(sequence, prompt, greedy_eight, {source.get_token()}).generation.finish ==
          Finish::stopped);
    CHECK(sequence.tokens().size() == 30);
  }
  SECTION("the callback throws") {
    const auto refuse = [](Token) -> bool { throw std::logic_error("mine"); };
    CHECK_THROWS_AS(sequence.generate(prompt, greedy_eight, refuse), std::logic_error);
    CHECK(sequence.tokens().size() == 31);
  }
  CHECK(is_consistent(sequence, model));
}

TEST_CASE("greedy tokens are the best logits, and a seed repeats itself") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const std::vector<Token> prompt = sample_tokens(30);

  Sequence by_hand(model);
  by_hand.feed(prompt);
  for (const Token token : answer(model, prompt).tokens) {
    CHECK(token == best_of(by_hand.logits()));
    by_hand.feed({&token, 1});
  }
  CHECK(by_hand.tokens().size() == 38);

  for (const int top_k : {64, 0}) {  // from the backend's candidates, and from whole rows
    const auto draw = [&](std::uint64_t seed) {
      return answer(model, prompt, {{.top_k = top_k, .seed = seed}, 12}).tokens;
    };
    CHECK(draw(1) == draw(1));
    CHECK(draw(1) != draw(2));
  }
}

TEST_CASE("only the three end tokens end a generation") {
  CARAT_FOR_EACH_TARGET(options);
  const std::vector<Token> prompt = sample_tokens(10);
  const Token best = answer(Model::load(model_path("tiny-e.qat"), options), prompt).tokens.at(0);
  constexpr Token html_closing_s = 212;
  constexpr Token tool_call_end = 49;

  for (const Token token : {1, 106, 50, html_closing_s, tool_call_end}) {
    CAPTURE(token);
    EditedModel edited("tiny-e.qat");
    EditedModel::Tensor& head = edited.copy_tensor("token_embd", "output").tensor("output");
    std::ranges::swap_ranges(head.row(best), head.row(token));
    Sequence sequence(Model::load(edited.save(), options));
    const Answer result = answer(sequence, prompt);

    const bool ends = token != html_closing_s && token != tool_call_end;
    CHECK(sequence.tokens()[10] == token);
    CHECK(result.generation.finish == (ends ? Finish::end : Finish::length));
    CHECK(result.tokens.size() == (ends ? 0 : 8));
  }
}

TEST_CASE("no way of sampling picks a suppressed token, even the best") {
  CARAT_FOR_EACH_TARGET(options);
  const std::vector<Token> prompt = sample_tokens(10);
  Floats logits = last_logits(Model::load(model_path("tiny-e.qat"), options), prompt);
  const Token best = best_of(logits);
  logits[best] = std::numeric_limits<float>::lowest();

  EditedModel edited("tiny-e.qat");
  edited.set("tokenizer.ggml.suppress_tokens", std::vector{best});
  const Model model = Model::load(edited.save(), options);
  for (const Sampling& sampling : {Sampling{.temperature = 0},
                                   {.top_k = 1},
                                   {.top_k = 0, .top_p = 1e-6F},
                                   {.top_k = 0, .top_p = 1, .min_p = 1}}) {
    CHECK(answer(model, prompt, {sampling, 1}).tokens == std::vector{best_of(logits)});
  }
}

TEST_CASE("logits that are not finite fail that request alone, and emit no token") {
  CARAT_FOR_EACH_TARGET(options);
  constexpr Token poisoned = 900;
  const std::string tensor = GENERATE("per_layer_token_embd", "output");
  CAPTURE(tensor);
  EditedModel edited("tiny-e.F32");
  edited.copy_tensor("token_embd", "output");
  std::ranges::fill(edited.tensor(tensor).row(poisoned), std::byte{0xFF});
  const Model model = Model::load(edited.save(), options);

  Sequence sequence(model);
  const std::vector<Token> prompt = {2, 600, poisoned, 601};
  CHECK_THROWS_WITH(sequence.feed(prompt), contains("not finite"));
  CHECK(sequence.tokens().empty());
  for (const int top_k : {64, 0}) {
    CHECK_THROWS_WITH(answer(sequence, prompt, {{.top_k = top_k}, 4}), contains("not finite"));
    CHECK(sequence.tokens().size() == prompt.size());
  }
  if (tensor != "output") CHECK(answer(sequence, std::vector<Token>{2, 600}).tokens.size() == 8);
}

TEST_CASE("a prompt reuses the cache up to where it departs, however long the answer was") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(model_path("tiny-e.F32"), options);
  Sequence sequence(model);
  const auto cached_of = [&](const std::vector<Token>& prompt) {
    const int cached = answer(sequence, prompt).generation.statistics.cached_tokens;
    sequence.rewind(static_cast<int>(prompt.size()));
    CHECK(is_consistent(sequence, model));
    sequence.feed(sample_tokens(170, 9), Logits::none);  // an answer of seven windows
    return cached;
  };
  const auto joined = [](std::vector<Token> start, std::size_t keep,
                         const std::vector<Token>& end) {
    start.resize(keep);
    start.insert(start.end(), end.begin(), end.end());
    return start;
  };

  const std::vector<Token> first = sample_tokens(140);
  const std::vector<Token> second = joined(first, 136, sample_tokens(200, 1));
  CHECK(cached_of(first) == 0);
  CHECK(cached_of(first) == 139);                                     // regenerated
  CHECK(cached_of(second) == 136);                                    // its thoughts dropped
  CHECK(cached_of(joined(second, 150, sample_tokens(9, 2))) == 150);  // the last message edited
}

TEST_CASE(
    "sequences share a prefix only while one holds it, and a feed computes all of its tokens") {
  const Model model = Model::load(model_path("tiny-e.qat"), targets().front());
  const std::vector<Token> prompt = sample_tokens(140);
  const auto cached_for_another = [&] {
    return answer(model, prompt).generation.statistics.cached_tokens;
  };
  CHECK(cached_for_another() == 0);
  CHECK(cached_for_another() == 0);

  Sequence holder(model);
  holder.feed(prompt);
  CHECK(cached_for_another() == 128);
  int computed = 0;
  Sequence(model).feed(prompt, Logits::last,
                       {.on_progress = [&](int done, int) { computed = done; }});
  CHECK(computed == 140);

  holder.rewind(0);
  CHECK(answer(holder, prompt).generation.statistics.cached_tokens == 0);
}

TEST_CASE("the last progress report comes before the first token") {
  LoadOptions options = targets().front();
  options.batch = 32;
  Sequence sequence(Model::load(model_path("tiny-e.qat"), options));
  std::vector<int> events;
  const auto on_token = [&](Token) {
    events.push_back(0);
    return true;
  };
  sequence.generate(sample_tokens(40), {{.temperature = 0}, 2}, on_token,
                    {.on_progress = [&](int done, int) { events.push_back(done); }});
  CHECK(events == std::vector{32, 40, 0, 0});
}

}  // namespace
}  // namespace carat::test
