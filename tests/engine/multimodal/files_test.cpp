// Which files are taken, and what is said of the others.
#include <cmath>

#include "engine/multimodal/encoder_cache.h"
#include "engine/multimodal/mmproj.h"
#include "tests/engine/multimodal/encoding.h"

namespace carat::test {
namespace {

using gguf::TensorType;

const LoadOptions& on_cpu() {
  static const LoadOptions options = targets().front();
  return options;
}

void check_refused(const EditedModel& model, const std::string& message,
                   Modality modality = Modality::image) {
  CHECK_THROWS_WITH(open_tower(model.save(), modality), contains(message));
}

EditedModel small_mmproj() { return EditedModel("mmproj-tiny-e.BF16"); }

std::string short_name(const gguf::Tensor& tensor) {
  return std::string(tensor.name.substr(0, tensor.name.rfind(".weight")));
}

/// SiLU gives nothing below the first three, and the next matmul's bound is below the other two.
constexpr std::array idle_bounds = {"a.blk.0.ffn_down.input_min", "a.blk.0.ffn_down_1.input_min",
                                    "a.blk.0.conv_pw2.input_min", "a.blk.0.ffn_up.output_max",
                                    "a.blk.0.ffn_up_1.output_max"};

TEST_CASE("leaving out any one norm, bias, scale or bound exceeds even the GPU's tolerance") {
  const std::string twin = GENERATE("tiny-e.BF16", "tiny-dense.BF16", "tiny-moe.BF16");
  const gguf::File file(model_path("mmproj-" + twin));
  for (const gguf::Tensor& tensor : file.tensors()) {
    if (tensor.shape.size() > 1 || tensor.name.find(".blk.1.") == 1) continue;
    const std::string name = short_name(tensor);
    if (std::ranges::count(idle_bounds, name) > 0) continue;
    EditedModel model("mmproj-" + twin);
    if (name.ends_with("_min") || name.ends_with("_max")) {
      model.erase_tensor(name);
    } else {
      std::ranges::fill(model.tensor(name).floats(), name.ends_with("bias") ? 0 : 1);
    }
    CAPTURE(twin, name);
    const std::filesystem::path path = model.save();
    const auto error = name.starts_with("a.") ? clip_error(path, twin, on_cpu())
                                              : encoding_error(path, twin, on_cpu());
    CHECK(error > vector_tolerance(Device::cuda));
    remove(path);
  }
}

TEST_CASE("images pass over the audio encoder, whatever it holds") {
  EditedModel model = small_mmproj();
  model.set("clip.has_audio_encoder", true).set("clip.audio.block_count", -1);
  model.zero_tensor("a.blk.0.attn_q", TensorType::i8, {1 << 20});
  model.zero_tensor("mm.a.input_projection", TensorType::iq1_s, {256, 7});
  const std::filesystem::path path = model.save();
  CHECK(encoding_error(path, "tiny-e.BF16", on_cpu()) < vector_tolerance(Device::cpu));
  CHECK(open_tower(path).footprint(Device::cpu, on_cpu()).weights ==
        open_tower(small_mmproj().save()).footprint(Device::cpu, on_cpu()).weights);
}

TEST_CASE("a file that holds the tower beside the text model, as Ollama's do, is its own mmproj") {
  EditedModel blob("tiny-e.qat");
  const gguf::File mmproj(model_path("mmproj-tiny-e.F16"));
  for (const std::string key :
       {"block_count", "embedding_length", "feed_forward_length", "patch_size",
        "attention.head_count", "attention.layer_norm_epsilon"})
    blob.set("gemma4.vision." + key, mmproj.at("clip.vision." + key));
  CHECK_FALSE(multimodal::has_tower(gguf::File(blob.save())));

  for (const gguf::Tensor& tensor : mmproj.tensors()) {
    blob.zero_tensor(short_name(tensor), tensor.type, tensor.shape);
    std::ranges::copy(tensor.data, blob.tensor(short_name(tensor)).data.begin());
  }
  blob.zero_tensor("v.clamp_data", TensorType::f32, {60});
  const std::filesystem::path path = blob.save();
  CHECK(multimodal::has_tower(gguf::File(path)));
  CHECK(encoding_error(path, "tiny-e.F16", on_cpu()) < vector_tolerance(Device::cpu));
  CHECK_THROWS_WITH(open_tower(path, Modality::audio), contains("name an mmproj"));
}

TEST_CASE("the standardising tensors are used under their names in transformers too") {
  EditedModel model("mmproj-tiny-moe.BF16");
  for (const std::string name : {"std_bias", "std_scale"})
    model.copy_tensor("v." + name, "model.vision_tower." + name).erase_tensor("v." + name);
  CHECK(encoding_error(model.save(), "tiny-moe.BF16", on_cpu()) < vector_tolerance(Device::cpu));
}

TEST_CASE("an encoder that cannot have the GPU takes the CPU, and says so once") {
  LoadOptions options = on_cpu();
  options.mmproj = model_path("mmproj-tiny-e.BF16");
  std::vector<std::string> notices;
  options.on_notice = [&](std::string_view line) { notices.emplace_back(line); };
  EncoderCache encoder(read_config(gguf::File(model_path("tiny-e.qat"))), options);
  encoder.try_on_gpu(Modality::image, 1);
  for (int turn = 0; turn < 2; ++turn) encoder.open(Modality::image);

  const Image image(1, 1, std::array<std::uint8_t, 3>{9, 99, 199}, 70);
  const std::shared_ptr<MediaEmbeddings> embeddings = encoder.request(Media::of(image), 0, {});
  while (!embeddings->is_ready && !embeddings->failure) encoder.encode_piece();
  CHECK(
      std::ranges::equal(embeddings->rows, encode(options.mmproj, on_cpu(), ImageData::of(image))));
  REQUIRE(notices.size() == 1);
  CHECK(notices.front().starts_with("using the CPU for images: "));
}

TEST_CASE("a file of another kind is refused as what it is") {
  check_refused(EditedModel("tiny-e.qat"), "a text model, not a vision encoder");
  check_refused(small_mmproj().set("general.architecture", "llama\x1b"),
                "architecture 'llama\\x1B'");
  check_refused(small_mmproj().erase_key("clip.has_vision_encoder"), "has no vision encoder");
  check_refused(small_mmproj().set("clip.vision.projector_type", "gemma3"), "of type 'gemma3'");
  CHECK_THROWS_WITH(open_tower(model_path("mmproj-tiny-e.BF16"), Modality::image, 1536),
                    contains("for a model of width 256, and the model's is 1536"));
}

TEST_CASE("absurd keys are refused by name") {
  const auto refused = [](const std::string& key, auto value) {
    check_refused(small_mmproj().set("clip.vision." + key, value), "clip.vision." + key);
  };
  refused("block_count", 0);
  refused("block_count", 1 << 30);
  refused("embedding_length", std::uint64_t{1} << 40);
  refused("embedding_length", 130);
  refused("feed_forward_length", -16);
  refused("attention.head_count", 0);
  refused("attention.head_count", 4);
  refused("attention.layer_norm_epsilon", NAN);
  refused("patch_size", 14);
  refused("projector.scale_factor", 2);
}

TEST_CASE("missing, misshapen and unknown tensors are refused by name") {
  check_refused(small_mmproj().erase_tensor("v.blk.1.ffn_up"), "v.blk.1.ffn_up.weight");
  check_refused(small_mmproj().set("clip.vision.block_count", 1), "this unknown one");
  check_refused(small_mmproj().zero_tensor("v.blk.0.out_scale", TensorType::f32, {1}), "out_scale");
  for (const std::string name :
       {"v.post_ln", "model.vision_tower.norm", "mm.input_projection.bias"})
    check_refused(small_mmproj().zero_tensor(name, TensorType::f32, {128}), name);
  check_refused(small_mmproj().zero_tensor("v.std_bias", TensorType::f32, {128}), "v.std_scale");
  check_refused(small_mmproj().zero_tensor("v.blk.0.ln1", TensorType::f16, {128}), "type F32");
  check_refused(small_mmproj().zero_tensor("v.blk.0.attn_q", TensorType::i8, {128, 128}),
                "does not run the type I8");
  check_refused(small_mmproj().zero_tensor("v.patch_embd", TensorType::f32, {3, 16, 16, 128}),
                "shape 16 x 16 x 3 x 128");
  check_refused(small_mmproj().zero_tensor("v.position_embd", TensorType::f32, {128, 64, 2}),
                "shape 128 x 3360 x 2");
  for (const float bound : {100.0F, NAN}) {
    EditedModel model = small_mmproj();
    model.tensor("v.blk.0.attn_k.input_min").floats()[0] = bound;
    check_refused(model, "v.blk.0.attn_k.input_min");
  }
}

TEST_CASE("an audio encoder's bad keys and tensors are refused by name", "[audio]") {
  const auto refused = [](const EditedModel& model, const std::string& message) {
    check_refused(model, message, Modality::audio);
  };
  for (const std::string key : {"block_count", "embedding_length", "feed_forward_length",
                                "attention.head_count", "num_mel_bins"}) {
    for (const int value : {0, 1 << 30})
      refused(small_mmproj().set("clip.audio." + key, value), "clip.audio." + key);
  }
  refused(small_mmproj().set("clip.audio.attention.head_count", 3), "a divisor of the width");
  refused(small_mmproj().set("clip.audio.projector_type", "voxtral"), "of type 'voxtral'");
  refused(small_mmproj().erase_tensor("a.blk.1.conv_dw"), "a.blk.1.conv_dw.weight");
  refused(small_mmproj().set("clip.audio.block_count", 1), "this unknown one");
  refused(small_mmproj().zero_tensor("a.conv1d.0.norm", TensorType::f32, {256}), "8 to 128");
  refused(small_mmproj().zero_tensor("a.blk.0.conv_dw", TensorType::f32, {17, 64}), "1 to 16");
}

TEST_CASE("a model that cannot hear says why, and its plan has no audio encoder", "[audio]") {
  const auto refused = [](const std::string& shape, const std::filesystem::path& mmproj,
                          const std::string& message) {
    LoadOptions options = on_cpu();
    options.mmproj = mmproj;
    Chat chat(Model::load(model_path(shape + ".qat"), options));
    CHECK(Model::plan(model_path(shape + ".qat"), options).host_memory.audio == 0);
    chat.history() = {{.audio = {{sample_clip()}}}};
    CHECK_THROWS_WITH(chat.respond(), contains(message));
  };
  refused("tiny-e", {}, "audio needs the model's mmproj");
  refused("tiny-moe", model_path("mmproj-tiny-moe.BF16"), "has no audio encoder");
  refused("tiny-dense", model_path("mmproj-tiny-e.BF16"), "for another size");
  refused("tiny-e", small_mmproj().erase_tensor("a.blk.0.ln2").save(), "a.blk.0.ln2");

  ModelConfig large = read_config(gguf::File(model_path("tiny-dense.qat")));
  large.width = 5376;
  LoadOptions options = on_cpu();
  options.find_mmproj = []() -> std::filesystem::path { throw Error("a needless download"); };
  CHECK_THROWS_WITH(EncoderCache(large, options).open(Modality::audio),
                    contains("31B takes no audio"));
}

TEST_CASE("a picture or a destination of the wrong size is refused") {
  multimodal::Encoder encoder(open_tower(model_path("mmproj-tiny-e.BF16")), Device::cpu, on_cpu());
  ImageData picture = sample_picture(2, 2);
  Floats vectors(3 * tiny_width);
  CHECK_THROWS_WITH(encoder.encode(picture, vectors), contains("expected 1024 floats, found 768"));
  picture.rgb.pop_back();
  CHECK_THROWS_WITH(encoder.encode(picture, vectors), contains("whole cells"));
  CHECK_THROWS_WITH(encoder.encode(ImageData{}, vectors), contains("whole cells"));
  CHECK_THROWS_WITH(encoder.encode(sample_picture(ImageData::max_tokens + 1, 1), vectors),
                    contains("expected 1 to 1120"));
}

}  // namespace
}  // namespace carat::test
