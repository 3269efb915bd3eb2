// The step loop, driven one step at a time: fairness is counted in steps, and never timed.
#include <algorithm>
#include <list>
#include <stdexcept>

#include "tests/engine/runtime/support.h"

namespace carat::test {
namespace {

constexpr int batch_rows = 32;

class Stepper {
 public:
  struct Answer {
    Answer(LoadedModel& model, std::span<const Token> prompt, const ChatOptions& options,
           std::span<const Message> history)
        : sequence(model.runner(), true), generator(model, sequence, prompt, options, history) {}

    int num_generated() const { return generator.statistics().generated_tokens; }

    SequenceState sequence;
    Generator generator;
    Job job = {&sequence, &generator, [](const SampledToken&) { return true; }};
  };

  explicit Stepper(const std::filesystem::path& mmproj = {}, int batch = batch_rows) {
    LoadOptions options = targets().front();
    options.context = 4096;
    options.batch = batch;
    options.mmproj = mmproj;
    model_ = LoadedModel::load(model_path("tiny-e.qat"), options);
  }

  Answer& add(std::span<const Token> prompt, int max_tokens = 1, int draft = 0,
              std::span<const Message> history = {}) {
    const ChatOptions options = {
        .sampling = greedy_without_end(), .max_tokens = max_tokens, .draft = draft};
    Answer& answer = answers_.emplace_back(*model_, prompt, options, history);
    jobs_.push_back(&answer.job);
    return answer;
  }

  Answer& add_image(std::uint8_t shade, std::vector<Message> history = {}) {
    const Image image(1, 1, std::array<std::uint8_t, 3>{shade}, 70);
    history.push_back({.text = "What is this?", .images = {{image}}});
    return add(model_->chat_format().prompt(history, {}), 1, 0, history);
  }

  void step() { model_->loop().step(jobs_); }

  int steps_until_done(const Answer& answer) {
    int steps = 0;
    for (; !answer.job.is_done(); ++steps) step();
    return steps;
  }

 private:
  std::shared_ptr<LoadedModel> model_;
  std::list<Answer> answers_;
  std::vector<Job*> jobs_;
};

TEST_CASE("a short prompt's wait is in proportion to its own size, whatever is ahead of it") {
  const int size = GENERATE(10, 48, 160);
  const int num_ahead = GENERATE(1, 20);
  Stepper stepper;
  for (int i = 0; i < num_ahead; ++i) stepper.add(sample_tokens(4000 - i, i + 1));
  stepper.step();
  constexpr int half = batch_rows / 2;
  CHECK(stepper.steps_until_done(stepper.add(sample_tokens(size))) == (size + half - 1) / half);
}

TEST_CASE("the oldest prompt gets half of every batch, however many short ones keep coming") {
  Stepper stepper;
  const Stepper::Answer& oldest = stepper.add(sample_tokens(10 * batch_rows / 2));
  for (int step = 0; step < 10; ++step) {
    CHECK_FALSE(oldest.job.is_done());
    for (int i = 0; i < 4; ++i) stepper.add(sample_tokens(12, 1 + 4 * step + i));
    stepper.step();
  }
  CHECK(oldest.num_generated() == 1);
}

TEST_CASE("an answer gets a token at every step, while prefill gets a quarter of the batch") {
  Stepper stepper;
  const Stepper::Answer& decoding = stepper.add(sample_tokens(4), 100);
  stepper.step();
  const int steps = stepper.steps_until_done(stepper.add(sample_tokens(2 * batch_rows, 1)));
  CHECK(steps == 8);
  CHECK(decoding.num_generated() == 1 + steps);
}

TEST_CASE("the oldest and the shortest prompt both advance when decoding fills the batch") {
  Stepper stepper;
  for (int i = 0; i < batch_rows - 1; ++i) stepper.add(sample_tokens(1), 10);
  const Stepper::Answer& oldest = stepper.add(sample_tokens(100, 1));
  const Stepper::Answer& shortest = stepper.add(sample_tokens(3, 2));
  CHECK(stepper.steps_until_done(shortest) == 3);
  CHECK(oldest.job.num_computed == 3);
}

TEST_CASE("at most two prompts are scored in a step, and hold up neither answers nor prefill") {
  Stepper stepper;
  const Stepper::Answer& decoding = stepper.add(sample_tokens(1), 100);
  std::list<const Job*> scored;
  for (int i = 0; i < 8; ++i) {
    Stepper::Answer& answer = stepper.add(sample_tokens(i == 0 ? 4000 : 3 + i, i + 1));
    answer.generator.score_prompt(0);
    scored.push_back(&answer.job);
  }
  const Stepper::Answer& prompt = stepper.add(sample_tokens(20, 9));
  constexpr int steps = 20;
  for (int step = 0; step < steps; ++step) {
    stepper.step();
    // A last token that is left over is decoded like any other.
    CHECK(std::ranges::count_if(scored, [](const Job* job) { return job->chunk.size() > 1; }) <= 2);
  }
  CHECK(decoding.num_generated() == steps);
  CHECK((prompt.job.is_done() && scored.back()->is_done()));
}

TEST_CASE("prompts that arrive together compute their common pages once") {
  Stepper stepper;
  const std::vector<Token> tokens = sample_tokens(220);
  const Stepper::Answer& longer = stepper.add(tokens);
  const Stepper::Answer& shorter = stepper.add(std::span(tokens).first(200));
  stepper.steps_until_done(longer);
  stepper.steps_until_done(shorter);
  CHECK(longer.job.num_computed == 220);
  CHECK(shorter.job.num_computed == 200 - 192);
  CHECK(shorter.generator.statistics().cached_tokens == 192);
}

TEST_CASE("a chat's long answer reuses the pages that have left its window") {
  Stepper stepper;
  Stepper::Answer& answer = stepper.add(sample_tokens(4), 450);
  stepper.steps_until_done(answer);
  // The window and its page of slack touch at most three pages, and one more is being filled.
  REQUIRE(answer.sequence.runner().geometry().window <= 64);
  CHECK(std::ranges::max(answer.sequence.pages().tables()[sliding_pool]) < 4);
}

TEST_CASE("an image is encoded in pieces, and an answer gets a token between any two") {
  Stepper stepper(model_path("mmproj-tiny-e.F32"));
  const Stepper::Answer& decoding = stepper.add(sample_tokens(4), 100);
  stepper.step();
  const Stepper::Answer& with_image = stepper.add_image(1);
  int pieces = 0;
  for (int step = 1; !with_image.job.is_done(); ++step) {
    stepper.step();
    REQUIRE(decoding.num_generated() == 1 + step);
    if (with_image.job.chunk.size() == 0) ++pieces;
  }
  CHECK(pieces >= 3);  // at least one for each of the encoder's layers, and one before them
  CHECK(with_image.num_generated() == 1);
}

TEST_CASE("a prompt that waits for the encoder does not hold up one with the same first page") {
  Stepper stepper(model_path("mmproj-tiny-e.F32"), 1024);
  Stepper::Answer& with_image = stepper.add_image(1, {{Role::system, std::string(300, '7')}});
  stepper.step();
  REQUIRE(with_image.sequence.media().is_waiting());
  CHECK(stepper.steps_until_done(stepper.add(with_image.sequence.tokens().first(200))) == 1);
}

TEST_CASE("images that share the encoder give the tokens that they do alone, even if one leaves") {
  const auto mmproj = model_path("mmproj-tiny-e.F32");
  Stepper alone(mmproj);
  const Stepper::Answer& expected = alone.add_image(200);
  alone.steps_until_done(expected);

  Stepper shared(mmproj);
  Stepper::Answer& leaving = shared.add_image(1);
  const Stepper::Answer& staying = shared.add_image(200);
  for (int step = 0; step < 2; ++step) shared.step();
  REQUIRE(leaving.sequence.media().is_active());
  leaving.job.fail(std::make_exception_ptr(Error("gone")));
  leaving.sequence.release();
  shared.steps_until_done(staying);
  CHECK(std::ranges::equal(staying.sequence.tokens(), expected.sequence.tokens()));
}

/// Throws at one of the points where the loop calls a drafter.
class FaultyDrafter final : public Drafter {
 public:
  explicit FaultyDrafter(int fault) : fault_(fault) {}

  DraftEstimate estimate(std::span<const Token> /*tokens*/, int /*num_sequences*/) override {
    fail_at(0);
    return {.max_length = 2};
  }
  Chunk next_chunk(int /*max_rows*/) override {
    fail_at(1);
    return {};
  }
  std::optional<Token> next_token(std::span<const Token> /*tokens*/,
                                  const Chunk& /*chunk*/) override {
    fail_at(2);
    return 700;
  }
  void learn(bool /*was_accepted*/) override { fail_at(3); }

 private:
  void fail_at(int point) const {
    if (point == fault_) throw std::logic_error("the drafter fell over");
  }

  int fault_;
};

TEST_CASE("an exception while drafting for one answer fails that answer alone") {
  const int fault = GENERATE(0, 1, 2, 3);
  Stepper stepper;
  Stepper::Answer& faulty = stepper.add(sample_tokens(4), 10, 2);
  Stepper::Answer& sound = stepper.add(sample_tokens(4, 1), 10, 2);
  faulty.generator.drafter = std::make_unique<FaultyDrafter>(fault);
  sound.generator.drafter = std::make_unique<FaultyDrafter>(-1);
  stepper.steps_until_done(sound);

  CHECK(sound.generator.finish_reason() == Finish::length);
  CHECK(sound.generator.statistics().drafted_tokens > 0);
  REQUIRE(faulty.job.failure);
  CHECK_THROWS_WITH(std::rethrow_exception(faulty.job.failure), "the drafter fell over");
}

}  // namespace
}  // namespace carat::test
