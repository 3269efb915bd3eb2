// Images on their way through the text model.
#include <algorithm>

#include "tests/engine/multimodal/samples.h"
#include "tests/engine/runtime/support.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {
namespace {

Image striped(int period, int budget) {
  std::vector<std::uint8_t> rgb(40 * 28 * 3);
  for (std::size_t i = 0; i < rgb.size(); ++i) rgb[i] = i * i % period;
  return {40, 28, rgb, budget};
}

std::vector<Message> showing(const std::vector<Image>& images) {
  Message message = {.text = "What is this?"};
  for (const Image& image : images) message.images.push_back({image});
  return {message};
}

LoadOptions seeing(const std::string& shape, LoadOptions options) {
  options.mmproj = model_path("mmproj-" + shape + ".F32");
  options.context = 2048;
  return options;
}

/// Makes the prompt the whole sequence, and returns the logits of its last `rows` tokens.
Floats logits_after(LoadedModel& model, SequenceState& sequence,
                    const std::vector<Message>& messages, const std::vector<Token>& prompt,
                    int rows) {
  sequence.set_prompt(prompt, model.find_media(messages, prompt));
  sequence.request_logits(rows);
  compute(model.loop(), sequence);
  return {sequence.logits().begin(), sequence.logits().end()};
}

Floats logits_after(LoadedModel& model, SequenceState& sequence,
                    const std::vector<Message>& messages) {
  return logits_after(model, sequence, messages, model.chat_format().prompt(messages, {}), 1);
}

Floats cold_logits(LoadedModel& model, const std::vector<Message>& messages) {
  SequenceState sequence(model.runner(), false);
  return logits_after(model, sequence, messages);
}

TEST_CASE("logits after an image equal transformers, for both encoders and both masks") {
  CARAT_FOR_EACH_TARGET(options);
  const std::string shape = GENERATE("tiny-e", "tiny-dense", "tiny-moe");
  constexpr int text_rows = 15;
  const Floats stored = stored_picture_logits(shape);
  for (const auto& [batch, gpu_layers] : {std::pair(0, 99), {16, 99}, {32, 2}}) {
    CAPTURE(shape, batch, gpu_layers);
    options.batch = batch;
    options.gpu_layers = gpu_layers;
    const auto model = LoadedModel::load(model_path(shape + ".F32"), seeing(shape, options));
    SequenceState sequence(model->runner(), false);
    const std::vector<Token> prompt = picture_prompt();
    Floats rows((prompt.size() - text_rows) * vocabulary_size);
    std::ranges::copy(
        logits_after(*model, sequence, showing({sample_picture().into_image()}), prompt, text_rows),
        back_inserter(rows));
    constexpr int count = text_rows * stored_columns;
    CHECK(is_within(worst_row_error(std::span<const float>(stored_part(rows)).last(count),
                                    std::span(stored).last(count), stored_columns),
                    float_weights));
  }
}

TEST_CASE("the largest image gives the same logits in chunks of 64 as in one") {
  LoadOptions options = seeing("tiny-dense", targets().front());
  const std::vector<Message> messages = showing({striped(251, 1120), striped(97, 70)});
  REQUIRE(messages[0].images[0].image.tokens() == 1120);
  const auto logits_with = [&](int batch) {
    options.batch = batch;
    const auto model = LoadedModel::load(model_path("tiny-dense.F32"), options);
    return cold_logits(*model, messages);
  };
  CHECK(is_within(worst_row_error(logits_with(64), logits_with(2048)), against_itself));
}

TEST_CASE("only the larger models let an image's first token see its last") {
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  const auto model = LoadedModel::load(model_path(shape + ".F32"), targets().front());
  constexpr int count = 20;
  const auto first_logits = [&](float last_value) {
    Floats vectors(count * model->runner().width());
    for (std::size_t i = 0; i < vectors.size(); ++i) vectors[i] = static_cast<float>(i * i % 7) - 3;
    std::fill(vectors.end() - 100, vectors.end(), last_value);
    PageTable pages(model->runner().prefix_cache(), model->runner().geometry(), false);
    REQUIRE(pages.reserve(count, {}));
    const std::vector<Token> tokens(count, -1);
    Floats logits(count * vocabulary_size);
    Chunk chunk = {.tokens = tokens,
                   .tables = pages.tables(),
                   .num_outputs = count,
                   .logits = logits,
                   .embeddings = vectors};
    model->runner().run(std::array{&chunk});
    logits.resize((count - 1) * vocabulary_size);
    return logits;
  };
  const double change = worst_row_error(first_logits(5), first_logits(-5));
  CHECK((shape == "tiny-e" ? change == 0 : change > clear_difference));
}

TEST_CASE("a cache is reused for the same image, and never for another of its size") {
  const auto model =
      LoadedModel::load(model_path("tiny-dense.F32"), seeing("tiny-dense", targets().front()));
  SequenceState sequence(model->runner(), false);
  const Floats first = logits_after(*model, sequence, showing({striped(251, 70)}));
  const Floats other = logits_after(*model, sequence, showing({striped(97, 70)}));
  CHECK(worst_row_error(other, first) > quantised_weights.cpu);
  CHECK(is_within(worst_row_error(other, cold_logits(*model, showing({striped(97, 70)}))),
                  against_itself));

  // What the cache holds of an image was computed with all of it, so it may end anywhere.
  const Floats large = cold_logits(*model, showing({striped(97, 140)}));
  for (const int kept : {0, 140, 70}) {
    sequence.truncate_and_append(kept);
    CHECK(sequence.num_computed() == kept);
    const Floats again = logits_after(*model, sequence, showing({striped(97, 140)}));
    CHECK(is_within(worst_row_error(again, large), against_itself));
  }
}

TEST_CASE("the scheduler keys its cache on an image's pixels and budget", "[threads]") {
  LoadOptions options = seeing("tiny-dense", targets().front());
  options.batch = 32;
  const Model model = Model::load(model_path("tiny-dense.F32"), options);
  const Scheduler scheduler(model, {.parallel = 4});
  const ChatOptions briefly = {.sampling = {.temperature = 0}, .max_tokens = 3};
  const auto ask = [&](const Image& image) { return scheduler.chat(showing({image}), briefly); };

  std::array requests = {ask(striped(251, 140)), ask(striped(97, 140)), ask(striped(251, 70))};
  const std::array images = {striped(251, 140), striped(97, 140), striped(251, 70)};
  for (std::size_t i = 0; i < images.size(); ++i) {
    const Reply reply = requests[i].wait();
    CHECK(reply.statistics.cached_tokens == 0);
    Chat chat(model, briefly);
    chat.history() = showing({images[i]});
    CHECK(reply.message.text == chat.respond().message.text);
    const Reply again = ask(images[i]).wait();
    CHECK(again.statistics.cached_tokens >= 64);
    CHECK(again.message.text == reply.message.text);
  }
}

TEST_CASE("the mmproj is looked for when the first image comes, and again if that fails") {
  LoadOptions options = targets().front();
  CHECK_THROWS_WITH(
      Scheduler(Model::load(model_path("tiny-e.qat"), options)).chat(showing({striped(9, 70)})),
      contains("mmproj"));

  int asked = 0;
  options.find_mmproj = [&] {
    if (++asked == 1) throw Error("no network");
    return model_path("mmproj-tiny-e.F32");
  };
  Chat chat(Model::load(model_path("tiny-e.qat"), options), {.max_tokens = 2});
  chat.send("Hello");
  chat.history().push_back(showing({striped(9, 70)}).front());
  chat.save(TemporaryFolder() / "unanswered");
  CHECK(asked == 0);
  CHECK_THROWS_WITH(chat.respond(), "no network");
  CHECK(chat.history().size() == 3);
  const int with_image = chat.respond().statistics.prompt_tokens;
  CHECK(chat.send("And now?").statistics.cached_tokens >= with_image - 8);
  CHECK(asked == 2);
}

}  // namespace
}  // namespace carat::test
