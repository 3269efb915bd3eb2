// Files and options that must be refused, and the synthetic models that must not.
#include <cmath>
#include <fstream>
#include <limits>

#include "examples/carat/synth/model.h"
#include "kernels/device.h"
#include "tests/engine/each_target.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {
namespace {

using gguf::TensorType;

const LoadOptions on_cpu = {.device = Device::cpu, .threads = 1};

void check_refused(const EditedModel& edited, const std::string& reason) {
  const std::filesystem::path path = edited.save();
  CHECK_THROWS_WITH(Model::load(path, on_cpu), contains(path.string()) && contains(reason));
  CHECK_THROWS_AS(Model::plan(path, on_cpu), Error);
  remove(path);
}

EditedModel tiny() { return EditedModel("tiny-e.qat"); }

bool a_good_model_runs() {
  return !last_logits(Model::load(model_path("tiny-e.qat"), on_cpu), sample_tokens(3)).empty();
}

TEST_CASE("a file of another kind is told what it is") {
  const auto as = [](const std::string& architecture) {
    return tiny().set("general.architecture", architecture).erase_key("tokenizer.ggml.tokens");
  };
  check_refused(as("clip"), "mmproj");
  check_refused(as("gemma4-assistant"), "drafter");
  check_refused(as("dflash"), "drafter");
  check_refused(as("gemma3"), "architecture 'gemma3'");
  check_refused(as("\x1b[2J"), "[2J");
  CHECK_THROWS_WITH(Model::load(as("\x1b[2J").save(), on_cpu), !contains("\x1b"));
  check_refused(tiny().set("general.type", "adapter"), "LoRA adapter");
  check_refused(tiny().set("general.type", "imatrix").erase_key("general.architecture"),
                "importance matrix");
  check_refused(tiny().set("split.count", std::uint16_t{2}), "shard 1 of 2");
  CHECK(a_good_model_runs());
}

TEST_CASE("a hyperparameter that the kernels cannot run is named") {
  const std::vector<std::pair<std::string, std::int64_t>> integers = {
      {"block_count", 0},
      {"block_count", 1 << 30},
      {"embedding_length", 250},
      {"embedding_length", std::int64_t{1} << 40},
      {"embedding_length_per_layer_input", -32},
      {"feed_forward_length", 0},
      {"context_length", 0},
      {"attention.head_count", 0},
      {"attention.head_count_kv", 3},
      {"attention.head_count_kv", 8},
      {"attention.key_length", 128},
      {"attention.value_length_swa", 512},
      {"attention.sliding_window", 0},
      {"attention.shared_kv_layers", 6},
      {"rope.dimension_count", 128},
      {"rope.freq_base", 0},
      {"final_logit_softcapping", -1}};
  for (const auto& [key, value] : integers) check_refused(tiny().set("gemma4." + key, value), key);

  const std::string pattern = "gemma4.attention.sliding_window_pattern";
  check_refused(tiny().set(pattern, std::vector<bool>(5, true)), pattern);
  check_refused(tiny().set("gemma4.attention.shared_kv_layers", 4), pattern);
  check_refused(tiny().set("gemma4.attention.head_count", 32), "1 for 32");
  check_refused(tiny().set("gemma4.attention.head_count_kv", std::vector{1, 1, 1, 2, 1, 1}),
                "layer 1's cache");
  check_refused(tiny().set("gemma4.attention.layer_norm_rms_epsilon",
                           std::numeric_limits<float>::quiet_NaN()),
                "epsilon");
  check_refused(tiny().erase_key("gemma4.embedding_length"), "embedding_length' is missing");
  check_refused(tiny().set("tokenizer.ggml.tokens", std::vector<std::string>(2047, "a")), "2047");
  CHECK(a_good_model_runs());
}

TEST_CASE("a tensor that is missing, unknown, or of the wrong shape or type is named") {
  for (const std::string name :
       {"blk.1.attn_k", "blk.1.attn_v", "blk.2.attn_k_norm", "blk.5.proj", "rope_freqs"}) {
    check_refused(tiny().erase_tensor(name), name + ".weight' is missing");
  }
  check_refused(EditedModel("tiny-dense.qat").copy_tensor("blk.1.attn_k", "blk.1.attn_v"),
                "blk.3.attn_v.weight' is missing");
  check_refused(tiny().copy_tensor("output_norm", "blk.0.attn_q.scale"), "blk.0.attn_q.scale");
  check_refused(tiny().copy_tensor("output_norm", "blk.6.attn_norm"), "blk.6.attn_norm");
  check_refused(tiny().zero_tensor("blk.0.ffn_up", TensorType::q4_0, {512, 256}),
                "expected shape 256 x 512, found 512 x 256");
  check_refused(tiny().zero_tensor("per_layer_token_embd", TensorType::q4_0, {1536, 1024}),
                "1536 x 2048");
  check_refused(tiny().set("tokenizer.ggml.tokens", std::vector<std::string>(4096, "a")),
                "256 x 4096");
  check_refused(tiny().zero_tensor("output_norm", TensorType::f16, {256}), "found F16");
  check_refused(tiny().zero_tensor("rope_freqs", TensorType::f32, {256}), "positive");
  CHECK(a_good_model_runs());
}

TEST_CASE("a fault in the experts is named") {
  const auto moe = [] { return EditedModel("tiny-moe.qat"); };
  const std::vector<std::pair<std::string, int>> integers = {{"expert_count", 257},
                                                             {"expert_count", -1},
                                                             {"expert_used_count", 0},
                                                             {"expert_used_count", 17},
                                                             {"expert_feed_forward_length", 100}};
  for (const auto& [key, value] : integers) check_refused(moe().set("gemma4." + key, value), key);
  check_refused(moe().set("gemma4.expert_count", 8), "expected shape 256 x 8, found 256 x 16");
  check_refused(moe().erase_key("gemma4.expert_count"), "this unknown one");
  check_refused(moe().erase_tensor("blk.2.ffn_down_exps.scale"), "ffn_down_exps.scale' is missing");
  check_refused(moe().zero_tensor("blk.0.ffn_gate_exps", TensorType::q4_0, {256, 96, 16}),
                "ffn_up_exps.weight' is missing");
  check_refused(moe().copy_tensor("blk.0.ffn_down_exps.scale", "blk.0.ffn_gate_up_exps.scale"),
                "blk.0.ffn_gate_up_exps.scale");
}

TEST_CASE("a type that the kernels lack is named, with its tensor and a file that would work") {
  for (const TensorType type : {TensorType::iq1_s, TensorType::iq1_m, TensorType::tq1_0,
                                TensorType::q8_1, TensorType::i32}) {
    check_refused(
        EditedModel("tiny-moe.qat").zero_tensor("blk.1.ffn_gate_up_exps", type, {256, 192, 16}),
        "'blk.1.ffn_gate_up_exps.weight': carat does not run the type " +
            std::string(gguf::type_info(type).name) + "; use a Q4_K_M, Q4_0 or Q8_0 file");
  }

  // The table is the first tensor to be looked at, so the others may be those of a small model.
  EditedModel large("tiny-moe.qat");
  std::vector<bool> sliding(30, true);
  sliding.back() = false;
  large.set("gemma4.block_count", 30)
      .set("gemma4.embedding_length", 2816)
      .set("gemma4.attention.sliding_window_pattern", sliding)
      .zero_tensor("token_embd", TensorType::iq1_s, {2816, vocabulary_size});
  check_refused(large, "such as google/gemma-4-26B-A4B-it-qat-q4_0-gguf");
}

TEST_CASE("an option out of range is named") {
  const auto load = [](LoadOptions options) {
    options.device = Device::cpu;
    return Model::load(model_path("tiny-e.qat"), options);
  };
  CHECK_THROWS_WITH(load({.context = -1}), contains("context"));
  CHECK_THROWS_WITH(load({.context = 131073}), contains("131072") && contains("131073"));
  CHECK_THROWS_WITH(load({.threads = -1}), contains("threads"));
  CHECK_THROWS_WITH(load({.batch = 1 << 20}), contains("batch"));
  CHECK_THROWS_WITH(load({.isa = "mmx"}), contains("mmx") && contains("portable"));
}

TEST_CASE("without a usable GPU, automatic says why it takes the CPU, and cuda is an error") {
  std::vector<std::string> notices;
  LoadOptions options = {.on_notice = [&](std::string_view line) { notices.emplace_back(line); }};
  options.gpu_isa = "none";  // makes a GPU unusable, if there is one
  std::string reason = "gpu_isa";
  try {
    kernels::open_gpu();
  } catch (const Error& error) {
    reason = error.what();
  }

  CHECK(Model::load(model_path("tiny-e.qat"), options).info().device == Device::cpu);
  REQUIRE(notices.size() == 1);
  CHECK_THAT(notices[0], contains("using the CPU") && contains(reason) && !contains("\n"));

  options.device = Device::cuda;
  CHECK_THROWS_WITH(Model::load(model_path("tiny-e.qat"), options), contains(reason));
  options.device = Device::cpu;
  Model::load(model_path("tiny-e.qat"), options);
  CHECK(notices.size() == 1);
}

TEST_CASE("the plan is what a load settles on") {
  const ModelInfo plan = Model::plan(model_path("tiny-e.qat"), on_cpu);
  const ModelInfo info = Model::load(model_path("tiny-e.qat"), on_cpu).info();
  CHECK(plan.layers == 6);
  CHECK(plan.context == info.context);
  CHECK(plan.host_memory.cache == info.host_memory.cache);
  CHECK(plan.host_memory.scratch == info.host_memory.scratch);

  const gguf::File file(model_path("tiny-e.qat"));
  std::size_t tensor_bytes = 0;
  for (const gguf::Tensor& tensor : file.tensors()) tensor_bytes += tensor.data.size();
  CHECK(plan.host_memory.lazy == file.tensor("per_layer_token_embd.weight").data.size());
  CHECK(plan.host_memory.resident + plan.host_memory.lazy == tensor_bytes);
}

std::uint64_t fnv1a(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::uint64_t hash = 0xCBF29CE484222325;
  for (char byte = 0; file.get(byte);)
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return hash;
}

TEST_CASE("a synthetic model's bytes depend on its options alone") {
  CHECK(fnv1a(model_path("tiny-e.qat")) == 0xD1945DC0BFBDCC04);
  const TemporaryFolder folder;
  synthetic::write(folder / "other.gguf", {.shape = "tiny-e", .seed = 1});
  CHECK(fnv1a(folder / "other.gguf") != fnv1a(model_path("tiny-e.qat")));
  CHECK_THROWS_WITH(synthetic::write(folder / "x", {.shape = "e3b"}), contains("e2b, e4b"));
  CHECK_THROWS_WITH(synthetic::write(folder / "x", {.types = "Q1"}), contains("qat, Q4_K_M, F32"));
}

TEST_CASE("synthetic tensors take as many bytes as those of the published files") {
  struct Total {
    std::uint64_t bytes;
  };
  const TemporaryFolder folder;
  const auto bytes_of = [&](const std::string& shape,
                            const std::string& types = "qat") -> std::uint64_t {
    try {
      synthetic::write(folder / "model.gguf", {.shape = shape, .types = types},
                       [](std::uint64_t, std::uint64_t total) { throw Total{total}; });
    } catch (const Total& total) {
      return total.bytes;
    }
    return 0;
  };
  CHECK(bytes_of("e2b") == 3'333'699'724);
  CHECK(bytes_of("e4b") == 5'139'117'224);
  CHECK(bytes_of("12b") == 6'960'054'464);
  CHECK(bytes_of("26b") == 14'423'538'808);
  CHECK(bytes_of("31b") == 17'635'166'448);
  // llama.cpp's logs give these to a hundredth of a GiB.
  const auto logged_size = [&](const std::string& shape) {
    return std::lround(100.0 * bytes_of(shape, "Q4_K_M") / (1 << 30));
  };
  CHECK(logged_size("12b") == 686);
  CHECK(logged_size("26b") == 1563);
  CHECK(is_empty(folder.path()));
}

}  // namespace
}  // namespace carat::test
