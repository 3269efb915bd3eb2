// The cases with audio that every backend must pass.
#include <cmath>

#include "engine/multimodal/audio_frames.h"
#include "tests/engine/multimodal/encoding.h"
#include "tests/engine/runtime/support.h"

namespace carat::test {
namespace {

/// On the GPU, the conformer's rounding to f16 adds to that of the text model.
const Limit after_clip = {"after an audio clip", float_weights.cpu,
                          float_weights.gpu + vector_tolerance(Device::cuda)};

LoadOptions hearing(const std::string& shape, LoadOptions options) {
  options.mmproj = model_path("mmproj-" + shape + ".F32");
  options.context = 2048;
  return options;
}

std::vector<Message> playing(const std::vector<Audio>& clips) {
  Message message = {.text = "What is said?"};
  for (const Audio& clip : clips) message.audio.push_back({clip});
  return {message};
}

Floats last_rows(LoadedModel& model, SequenceState& sequence, const std::vector<Message>& messages,
                 const std::vector<Token>& prompt, int rows) {
  sequence.set_prompt(prompt, model.find_media(messages, prompt));
  sequence.request_logits(rows);
  compute(model.loop(), sequence);
  return {sequence.logits().begin(), sequence.logits().end()};
}

Floats first_answer(LoadedModel& model, const std::vector<Message>& messages) {
  SequenceState sequence(model.runner(), false);
  return last_rows(model, sequence, messages, model.chat_format().prompt(messages, {}), 1);
}

TEST_CASE("the log-mel spectrogram matches transformers", "[audio]") {
  const std::string clip =
      GENERATE("sweep-161", "sweep-40100", "sweep-480000", "noise-31360", "silence-3000");
  CAPTURE(clip);
  const Floats mel = multimodal::log_mel_frames(sample_clip(clip).samples(), 2);
  CHECK(error_against("mel." + clip, mel, multimodal::mel_bins) < 1e-5);
}

TEST_CASE("a clip's embeddings match transformers for each encoder and type of file", "[audio]") {
  CARAT_FOR_EACH_TARGET(options);
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  const std::string twin = shape + GENERATE(".F32", ".F16", ".BF16", ".Q8_0");
  CAPTURE(twin);
  CHECK(clip_error(model_path("mmproj-" + twin), twin, options) < vector_tolerance(options.device));
}

TEST_CASE("the shortest and longest clips, noise and silence match transformers", "[audio]") {
  const LoadOptions options = targets().front();
  const std::string twin = GENERATE("tiny-e.BF16", "tiny-dense.BF16");
  const std::string clip =
      GENERATE("sweep-160", "sweep-161", "sweep-480000", "noise-31360", "silence-3000");
  CAPTURE(twin, clip);
  const std::filesystem::path path = model_path("mmproj-" + twin);
  if (clip_tokens(twin, sample_clip(clip)) == 0) {
    CHECK(encode_clip(path, twin, options, sample_clip(clip)).empty());
  } else {
    CHECK(clip_error(path, twin, options, clip) < vector_tolerance(options.device));
  }
}

TEST_CASE("a clip's embeddings depend neither on the clip before nor on the threads", "[audio]") {
  LoadOptions options = targets().front();
  const std::filesystem::path path = model_path("mmproj-tiny-e.BF16");
  const Audio clip = sample_clip("sweep-1500");
  const Floats alone = encode_clip(path, "tiny-e", options, clip);

  options.threads = 3;
  multimodal::Encoder encoder(open_tower(path, Modality::audio), options.device, options);
  Floats rows(clip_tokens("tiny-e", sample_clip()) * tiny_width);
  REQUIRE(encoder.encode(sample_clip(), rows));
  rows.resize(alone.size());
  REQUIRE(encoder.encode(clip, rows));
  CHECK(worst_row_error(rows, alone, tiny_width) == 0);
}

TEST_CASE("logits after a clip equal transformers, whose mask is causal", "[audio]") {
  CARAT_FOR_EACH_TARGET(options);
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  std::vector<Token> clip(clip_tokens(shape, sample_clip()) + 2, 10);
  clip.front() = 8;
  clip.back() = 9;
  std::vector<Token> prompt = sample_tokens(24);
  prompt.insert(prompt.begin() + 10, clip.begin(), clip.end());
  for (const auto& [batch, gpu_layers] : {std::pair(0, 99), {16, 99}, {32, 2}}) {
    CAPTURE(shape, batch, gpu_layers);
    options.batch = batch;
    options.gpu_layers = gpu_layers;
    const auto model = LoadedModel::load(model_path(shape + ".F32"), hearing(shape, options));
    SequenceState sequence(model->runner(), false);
    const Floats rows = last_rows(*model, sequence, playing({sample_clip()}), prompt, 15);
    CHECK(is_within(error_against(shape + ".logits", rows, vocabulary_size), after_clip));
  }
}

TEST_CASE("the prompt has as many tokens for a clip as its encoder gives", "[audio]") {
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  Chat chat(Model::load(model_path(shape + ".F32"), hearing(shape, targets().front())),
            {.max_tokens = 1});
  for (const int samples : {1, 160, 161, 640, 641, 800, 801}) {
    CAPTURE(shape, samples);
    const Audio clip = sample_clip(fmt::format("noise-{}", samples));
    chat.history() = playing({clip});
    CHECK(std::ranges::count(chat.prompt(), 10) == clip_tokens(shape, clip));
    CHECK(chat.respond().statistics.prompt_tokens > 0);
  }
}

TEST_CASE("a long clip is heard to its end, as its pieces one after another", "[audio]") {
  const auto model =
      LoadedModel::load(model_path("tiny-e.F32"), hearing("tiny-e", targets().front()));
  const Audio clip = sample_clip("sweep-490000");
  REQUIRE(clip.pieces().size() == 2);
  CHECK(model->chat_format().prompt(playing({clip}), {}) ==
        model->chat_format().prompt(playing(clip.pieces()), {}));
  Floats samples(clip.samples().begin(), clip.samples().end());
  std::fill(samples.end() - 2000, samples.end(), 0);
  CHECK(worst_row_error(first_answer(*model, playing({Audio(samples)})),
                        first_answer(*model, playing({clip}))) > clear_difference);
}

TEST_CASE("the prefix cache holds a clip, and never takes another for it", "[audio]") {
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  const Model model = Model::load(model_path(shape + ".F32"), hearing(shape, targets().front()));
  const auto ask = [&](const Audio& clip) {
    Chat chat(model, {.sampling = {.temperature = 0}, .max_tokens = 3});
    chat.history() = playing({clip});
    return chat.respond();
  };
  const Audio clip = sample_clip("sweep-100000");
  const Reply first = ask(clip);
  const Reply again = ask(sample_clip("sweep-100000"));
  CHECK(again.statistics.cached_tokens >= 128);
  CHECK(again.message.text == first.message.text);

  Floats samples(clip.samples().begin(), clip.samples().end());
  samples.back() = std::nextafter(samples.back(), 1.0F);
  CHECK(ask(Audio(samples)).statistics.cached_tokens == 0);
}

TEST_CASE("clips and images mix in one prompt, in chunks of any size", "[audio]") {
  LoadOptions options = hearing("tiny-dense", targets().front());
  std::vector<Message> messages = playing({sample_clip(), sample_clip("noise-9000")});
  messages[0].audio[1].offset = 7;
  messages[0].images = {{Image(1, 1, std::array<std::uint8_t, 3>{9, 99, 199}, 70), 4}};
  const auto logits_with = [&](int batch) {
    options.batch = batch;
    return first_answer(*LoadedModel::load(model_path("tiny-dense.F32"), options), messages);
  };
  CHECK(is_within(worst_row_error(logits_with(16), logits_with(2048)), against_itself));
}

TEST_CASE("the audio footprint expected of a published file is that of its twin", "[audio]") {
  const LoadOptions options = targets().front();
  const auto published = [&](int width) {
    return multimodal::published_footprint(width, Modality::audio, options.device, options);
  };
  CHECK_FALSE(published(5376));
  CHECK(published(1536).value_or(kernels::Footprint{}).weights > 550 << 20);
  const kernels::Footprint found = open_tower(model_path("mmproj-12b.BF16"), Modality::audio, 3840)
                                       .footprint(options.device, options);
  CHECK(published(3840).value_or(kernels::Footprint{}).weights == found.weights);
  CHECK(published(3840).value_or(kernels::Footprint{}).scratch == found.scratch);
}

}  // namespace
}  // namespace carat::test
