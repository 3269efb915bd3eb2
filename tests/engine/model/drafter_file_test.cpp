// Drafters that do not suit the model.
#include "tests/engine/compare.h"
#include "tests/engine/models.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

ModelInfo plan_with(const std::filesystem::path& drafter) {
  return Model::plan(model_path("tiny-e.F32"), {.device = Device::cpu, .drafter = drafter});
}

TEST_CASE("a drafter that does not suit the model is refused, with the reason") {
  const auto assistant = [] { return EditedModel("assistant-tiny-e.F32"); };
  CHECK_THROWS_WITH(
      plan_with(assistant().set("gemma4-assistant.embedding_length_out", 3840U).save()),
      contains("for a model of width 3840, and this one has 256"));
  CHECK_THROWS_WITH(plan_with(model_path("assistant-tiny-dense.F32")),
                    contains("head_count_kv': expected the model's 1, found 2"));
  CHECK_THROWS_WITH(plan_with(assistant().set("gemma4-assistant.attention.head_count", 3U).save()),
                    contains("1, 2, 4, 8 or 16"));
  CHECK_THROWS_WITH(plan_with(assistant().erase_tensor("nextn.post_projection").save()),
                    contains("nextn.post_projection.weight"));
  CHECK_THROWS_WITH(
      plan_with(assistant().zero_tensor("masked_embd_centroids", gguf::TensorType::f32, {}).save()),
      contains("a multiple of 32 rows"));
  for (const float token : {-1.0F, 2048.0F, 1e30F, 5.0F}) {
    EditedModel damaged = assistant();
    std::ranges::fill(damaged.tensor("masked_embd_ordering").floats().first(2), token);
    CHECK_THROWS_WITH(plan_with(damaged.save()), contains("every token once"));
  }
  CHECK_THROWS_WITH(plan_with(CARAT_SOURCE_DIR "/examples/demo/carat-demo-draft.gguf"),
                    contains("needs the model's vocabulary of 2048 tokens"));
  CHECK_THROWS_WITH(plan_with(model_path("mmproj-tiny-e.F32")), contains("mmproj"));
  CHECK_THROWS_WITH(plan_with("absent.gguf"), contains("absent.gguf"));
}

TEST_CASE("the plan counts a drafter") {
  const MemoryPlan alone = plan_with({}).host_memory;
  CHECK(alone.drafter == 0);
  const auto assistant = model_path("assistant-tiny-e.F32");
  CHECK(plan_with(assistant).host_memory.resident > alone.resident + file_size(assistant) * 9 / 10);
  const auto small = model_path("tiny-dense.F32");
  CHECK(plan_with(small).host_memory.drafter > file_size(small));
}

TEST_CASE("a draft length or a guess out of range is an error") {
  Sequence sequence(Model::load(model_path("tiny-e.F32"),
                                {.device = Device::cpu, .drafter = model_path("tiny-dense.F32")}));
  for (const int length : {-1, 8})
    CHECK_THROWS_WITH(sequence.generate(sample_tokens(3), {.draft = length}, {}),
                      contains("0 to 7"));
  const auto spoil = [](std::span<const Token>, std::span<Token> draft) { draft[0] = 1 << 20; };
  CHECK_THROWS_WITH(sequence.generate(sample_tokens(3), {{.temperature = 0}, 9, 2, spoil}, {}),
                    contains("expected an id"));
  CHECK(sequence.tokens().size() == 4);
  CHECK(sequence.feed(sample_tokens(2)));
}

}  // namespace
}  // namespace carat::test
