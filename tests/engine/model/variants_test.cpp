// The ways in which published files of one model differ.
#include <fmt/format.h>

#include <algorithm>

#include "carat/carat.h"
#include "tests/engine/compare.h"
#include "tests/engine/models.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

using gguf::TensorType;

Model load(const std::filesystem::path& path) {
  return Model::load(path, {.device = Device::cpu, .threads = 1});
}

/// The prompt's tokens and the answer's text depend on the vocabulary, template and weights.
std::string answer_of(const Model& model) {
  Chat chat(model, {.sampling = {.temperature = 0}, .max_tokens = 8});
  return chat.send("the cat").message.text;
}

void check_same(const EditedModel& edited, const std::string& original) {
  const Model found = load(edited.save());
  const Model expected = load(model_path(original));
  CHECK(std::ranges::equal(all_logits(found, sample_tokens(20)),
                           all_logits(expected, sample_tokens(20))));
  CHECK(answer_of(found) == answer_of(expected));
}

void split_experts(EditedModel& model, const std::string& layer) {
  const EditedModel::Tensor fused = model.tensor(layer + "ffn_gate_up_exps");
  model.erase_tensor(layer + "ffn_gate_up_exps");
  const std::int64_t experts = fused.shape[2];
  const std::size_t half = fused.data.size() / experts / 2;
  for (const int up : {0, 1}) {
    const std::string name = layer + (up == 1 ? "ffn_up_exps" : "ffn_gate_exps");
    model.zero_tensor(name, fused.type, {fused.shape[0], fused.shape[1] / 2, experts});
    for (int e = 0; e < experts; ++e)
      std::copy_n(&fused.data[(2 * e + up) * half], half, &model.tensor(name).data[e * half]);
  }
}

TEST_CASE("an Ollama blob is the same model") {
  const std::string name = GENERATE("tiny-e.qat", "tiny-moe.Q4_K_M");
  EditedModel blob(name);
  blob.set("tokenizer.ggml.model", "llama")
      .set("tokenizer.ggml.pre", "gemma4")
      .set("tokenizer.ggml.add_bos_token", false)
      .set("tokenizer.ggml.eos_token_ids", std::vector{1, 106, 50})
      .set("gemma4.vision.block_count", 16U)
      .zero_tensor("v.blk.0.attn_q", TensorType::iq1_s, {256, 32})
      .zero_tensor("a.blk.0.conv_dw", TensorType::f32, {5, 1, 32})
      .zero_tensor("mm.input_projection", TensorType::bf16, {33, 7})
      .zero_tensor("model.vision_tower.std_bias", TensorType::f32, {});
  for (int l = 0; name != "tiny-e.qat" && l < 4; ++l) {
    const std::string layer = fmt::format("blk.{}.", l);
    split_experts(blob, layer);
    blob.copy_tensor(layer + "ffn_down_exps.scale", layer + "ffn_gate_inp.per_expert_scale")
        .erase_tensor(layer + "ffn_down_exps.scale");
  }
  check_same(blob, name);

  const std::filesystem::path saved = blob.save();
  const std::filesystem::path bare = saved.parent_path() / "sha256-4c27e0f5";
  rename(saved, bare);
  CHECK(load(bare).info().layers == load(model_path(name)).info().layers);
}

TEST_CASE("an old conversion is the same model") {
  EditedModel old("tiny-e.qat");
  const gguf::File file(model_path("tiny-e.qat"));
  auto tokens = file.at("tokenizer.ggml.tokens").as_vector<std::string_view>();
  tokens[200] = tokens[201];
  old.set("tokenizer.ggml.tokens", tokens)
      .set("tokenizer.ggml.add_bos_token", false)
      .set("tokenizer.ggml.eos_token_id", 106U)
      .set("split.count", std::uint16_t{0})
      .erase_key("gemma4.rope.dimension_count_swa")
      .erase_key("general.name");
  for (const std::string layer : {"blk.3.", "blk.4.", "blk.5."}) {
    for (const std::string dead : {"attn_k", "attn_k_norm", "attn_v"})
      old.copy_tensor((layer == "blk.5." ? "blk.2." : "blk.0.") + dead, layer + dead);
  }
  old.tensor("blk.0.layer_output_scale").shape = {};
  old.tensor("blk.0.attn_norm").shape = {256, 1};
  check_same(old, "tiny-e.qat");
}

}  // namespace
}  // namespace carat::test
