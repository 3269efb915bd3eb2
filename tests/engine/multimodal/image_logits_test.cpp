// Images on their way through the text model.
#include <algorithm>

#include "engine/runtime/decoder.h"
#include "engine/runtime/engine.h"
#include "tests/engine/each_target.h"
#include "tests/engine/multimodal/samples.h"

namespace carat::test {
namespace {

/// No budget gives the samples' sizes, so a picture takes the place of another image's.
Image image_of(ImageData picture) {
  Image image(1, 1, std::array<std::uint8_t, 3>(), 70);
  const_cast<ImageData&>(ImageData::of(image)) = std::move(picture);
  return image;
}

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

/// Makes the prompt the stream's, and gives the logits of its last `rows` tokens.
Floats logits_after(Engine& engine, Stream& stream, const std::vector<Message>& messages,
                    const std::vector<Token>& prompt, int rows) {
  adopt_prompt(stream, prompt, engine.find_images(messages, prompt));
  stream.want_logits(rows);
  stream.compute({});
  return {stream.logits().begin(), stream.logits().end()};
}

Floats logits_after(Engine& engine, Stream& stream, const std::vector<Message>& messages) {
  return logits_after(engine, stream, messages, engine.chat_format().prompt(messages, {}), 1);
}

Floats cold_logits(Engine& engine, const std::vector<Message>& messages) {
  Stream stream(engine.runtime());
  return logits_after(engine, stream, messages);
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
    Engine engine(model_path(shape + ".F32"), seeing(shape, options));
    Stream stream(engine.runtime());
    const std::vector<Token> prompt = picture_prompt();
    Floats rows((prompt.size() - text_rows) * vocabulary_size);
    std::ranges::copy(
        logits_after(engine, stream, showing({image_of(sample_picture())}), prompt, text_rows),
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
    Engine engine(model_path("tiny-dense.F32"), options);
    return cold_logits(engine, messages);
  };
  CHECK(is_within(worst_row_error(logits_with(64), logits_with(2048)), against_itself));
}

TEST_CASE("only the larger models let an image's first token see its last") {
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  Engine engine(model_path(shape + ".F32"), targets().front());
  constexpr int count = 20;
  const auto first_logits = [&](float last_value) {
    Floats vectors(count * engine.runtime().width());
    for (std::size_t i = 0; i < vectors.size(); ++i) vectors[i] = static_cast<float>(i * i % 7) - 3;
    std::fill(vectors.end() - 100, vectors.end(), last_value);
    PageTable pages(engine.runtime().pages(), engine.runtime().geometry());
    pages.reserve(count);
    const std::vector<Token> tokens(count, -1);
    Floats logits(count * vocabulary_size);
    const Chunk chunk = {.tokens = tokens,
                         .tables = pages.tables(),
                         .num_outputs = count,
                         .logits = logits,
                         .vectors = vectors};
    engine.runtime().batcher().compute({&chunk, 1});
    logits.resize((count - 1) * vocabulary_size);
    return logits;
  };
  const double change = worst_row_error(first_logits(5), first_logits(-5));
  CHECK((shape == "tiny-e" ? change == 0 : change > clear_difference));
}

TEST_CASE("a cache is reused for the same image, and never for another of its size") {
  Engine engine(model_path("tiny-dense.F32"), seeing("tiny-dense", targets().front()));
  Stream stream(engine.runtime());
  const Floats first = logits_after(engine, stream, showing({striped(251, 70)}));
  const Floats other = logits_after(engine, stream, showing({striped(97, 70)}));
  CHECK(worst_row_error(other, first) > quantised_weights.cpu);
  CHECK(is_within(worst_row_error(other, cold_logits(engine, showing({striped(97, 70)}))),
                  against_itself));

  // What the cache holds of an image was computed with all of it, so it may end anywhere.
  const Floats large = cold_logits(engine, showing({striped(97, 140)}));
  for (const int kept : {0, 140, 70}) {
    stream.splice(kept);
    CHECK(stream.computed() == kept);
    CHECK(
        is_within(worst_row_error(logits_after(engine, stream, showing({striped(97, 140)})), large),
                  against_itself));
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
  CHECK(asked == 0);
  chat.history().push_back(showing({striped(9, 70)}).front());
  CHECK_THROWS_WITH(chat.respond(), "no network");
  CHECK(chat.history().size() == 3);
  const int with_image = chat.respond().statistics.prompt_tokens;
  CHECK(chat.send("And now?").statistics.cached_tokens >= with_image - 8);
  CHECK(asked == 2);
}

}  // namespace
}  // namespace carat::test
