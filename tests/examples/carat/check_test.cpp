// The reference equals transformers, sound kernels pass the check, and planted faults fail it. A
// fault is planted by giving the engine a damaged copy of the file that the reference has read.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "examples/carat/check/checker.h"
#include "examples/carat/check/metrics.h"
#include "examples/carat/check/reference.h"
#include "examples/carat/synth/model.h"
#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

using check::Checker;
using check::Outcomes;

constexpr const char* window_key = "gemma4.attention.sliding_window";

Checker checker_for(const std::filesystem::path& path) {
  return {path, sample_tokens(check::text_length(path)), 1};
}

Outcomes outcomes_of(const Checker& checker, const std::filesystem::path& path,
                     LoadOptions options) {
  return checker.check([&](const auto& on_layer) {
    options.on_layer = on_layer;
    return Model::load(path, options);
  });
}

void check_sound(const std::filesystem::path& path) {
  const Checker checker = checker_for(path);
  for (const LoadOptions& options : targets()) {
    CAPTURE(options.isa, options.gpu_isa);
    const Outcomes outcomes = outcomes_of(checker, path, options);
    for (const check::Outcome& outcome : {outcomes.prefill, outcomes.decode}) {
      CHECK(outcome.failure.empty());
      CHECK(outcome.positions >= 24);
      constexpr Limit share = {"carat check, as a share of its limit", 1, 1};
      CHECK(is_within(outcome.logit_error / outcome.logit_limit, share));
      for (const check::LayerError& layer : outcome.layers) {
        CHECK(layer.error > 0);
        CHECK(is_within(layer.error / layer.limit, share));
      }
      CHECK(outcome.passed());
    }
  }
}

void check_departs_at(const Outcomes& outcomes, int layer) {
  for (const check::Outcome& outcome : {outcomes.prefill, outcomes.decode}) {
    CHECK(outcome.first_departure().value_or(-1) == layer);
    CHECK_FALSE(outcome.passed());
  }
}

/// Multiplies the f16 scale of every fourth block by 1.25 or so.
void spoil_scales(EditedModel::Tensor& tensor, int scale_offset) {
  const std::size_t block_bytes = gguf::type_info(tensor.type).block_bytes;
  for (std::size_t block = 0; block < tensor.data.size(); block += 4 * block_bytes) {
    std::byte& exponent_and_top_bits = tensor.data[block + scale_offset + 1];
    exponent_and_top_bits = std::byte(std::to_integer<int>(exponent_and_top_bits) + 1);
  }
}

void check_against_transformers(const std::string& name, int length) {
  CAPTURE(name);
  check::FileWeights weights(model_path(name), 1);
  check::Reference reference(weights, sample_tokens(length), check::Precision::exact);
  std::vector<int> positions(length);
  std::iota(positions.begin(), positions.end(), 0);
  check::Matrix x = reference.embedding();
  for (int l = 0; l < reference.layer_count(); ++l) x = reference.layer(l, x, positions);
  const check::Matrix logits = reference.logits(x);
  const Floats found = stored_part({logits.data(), static_cast<std::size_t>(logits.size())});
  Floats expected = stored_logits(name);
  expected.resize(found.size());
  constexpr Limit both_f32 = {"the reference against transformers", 5e-5, 5e-5};
  CHECK(is_within(worst_row_error(found, expected, stored_columns), both_f32));
}

TEST_CASE("the reference equals transformers") {
  for (const char* name :
       {"tiny-e.qat", "tiny-dense.Q4_K_M", "tiny-moe.F32", "extreme.F16", "ratio-1-16.F32"})
    check_against_transformers(name, stored_positions);
}

TEST_CASE("the reference reads every tensor type") {
  for (const std::string& types : synthetic::type_names()) {
    if (types != "Q4_K_M") check_against_transformers("tiny-e." + types, 12);
  }
}

TEST_CASE("KL divergence and likelihood are those of their definitions") {
  const Floats base = {std::log(0.5F) + 7, std::log(0.3F) + 7, std::log(0.2F) + 7};
  const Floats other = {std::log(0.1F), std::log(0.6F), std::log(0.3F)};
  const check::Divergence divergence = check::divergences(base, other, 3).at(0);
  const double kl = 0.5 * std::log(5) + 0.3 * std::log(0.5) + 0.2 * std::log(2.0 / 3);
  CHECK(std::abs(divergence.kl - kl) < 1e-5);
  CHECK_FALSE(divergence.same_top);
  const double loss = check::negative_log_likelihoods(base, std::vector<Token>{1}, 1).at(0);
  CHECK(std::abs(loss + std::log(0.3)) < 1e-5);
}

TEST_CASE("sound kernels pass on every family of model") {
  for (const std::string name :
       {"tiny-e.qat", "tiny-e.BF16", "tiny-dense.F32", "tiny-moe.Q4_K_M", "tiny-moe.F32",
        "tiny-moe.MXFP4", "tiny-e.TQ2_0", "tiny-dense.IQ2_XS", "extreme.qat"}) {
    CAPTURE(name);
    check_sound(model_path(name));
  }
}

TEST_CASE("sound kernels pass when the model is split, whether or not its weights are streamed") {
  const std::filesystem::path path = model_path(GENERATE("tiny-e.qat", "tiny-moe.qat"));
  LoadOptions options = targets().front();
  options.gpu_layers = 2;
  options.op_offload_batch = GENERATE(0, 9);
  const Outcomes outcomes = outcomes_of(checker_for(path), path, options);
  CHECK(outcomes.prefill.passed());
  CHECK(outcomes.decode.passed());
}

TEST_CASE("sound kernels pass with a few huge channels, as trained models have") {
  // Real files have norm weights that peak at 50 times their mean, residuals with channels 1,000
  // times the median, layer scales near 0.03, and much sharper attention than random weights give.
  EditedModel model(GENERATE("tiny-dense.qat", "tiny-moe.qat"));
  for (int l = 0; l < 4; ++l) {
    const auto weights = [&](const char* name) {
      return model.tensor(fmt::format("blk.{}.{}", l, name)).floats();
    };
    for (float& weight : weights("attn_norm")) weight *= 23;
    for (float& weight : weights("attn_k_norm")) weight *= 4;
    weights("attn_norm")[7 + 40 * l] *= 50;
    weights("ffn_norm")[11 + 40 * l] *= 50;
    if (l == 1) weights("post_ffw_norm")[100] = 15000;
    if (l == 3) weights("layer_output_scale")[0] = 0.03F;
  }
  check_sound(model.save());
}

TEST_CASE("a wrong scale in one format is found, in the first layer that has the format") {
  const std::filesystem::path path = model_path("tiny-e.qat");
  const Checker checker = checker_for(path);
  EditedModel q4_0("tiny-e.qat");
  spoil_scales(q4_0.tensor("blk.4.ffn_down"), 0);
  check_departs_at(outcomes_of(checker, q4_0.save(), targets().front()), 4);

  EditedModel q6_k("tiny-e.qat");
  spoil_scales(q6_k.copy_tensor("token_embd", "output").tensor("output"), 208);
  check_departs_at(outcomes_of(checker, q6_k.save(), targets().front()), 6);  // the LM head
}

TEST_CASE("a wrong scale in the experts is found, although near-ties are exempt") {
  EditedModel faulty("tiny-moe.qat");
  spoil_scales(faulty.tensor("blk.2.ffn_down_exps"), 0);
  const Checker checker = checker_for(model_path("tiny-moe.qat"));
  check_departs_at(outcomes_of(checker, faulty.save(), targets().front()), 2);
}

TEST_CASE("a published window that is off by one is found") {
  const int window = GENERATE(512, 1024);
  EditedModel model("tiny-e.qat");
  const Checker checker = checker_for(model.set(window_key, window).save());
  for (const int wrong : {window - 1, window + 1}) {
    CAPTURE(wrong);
    const Outcomes outcomes =
        outcomes_of(checker, model.set(window_key, wrong).save(), targets().front());
    check_departs_at(outcomes, 0);
    CHECK(outcomes.prefill.layers[0].extra_window == wrong - window);
    CHECK(outcomes.decode.layers[0].extra_window == wrong - window);
  }
}

TEST_CASE("a page that holds another page's keys and values is found") {
  const std::filesystem::path path = EditedModel("tiny-e.qat").set(window_key, 512).save();
  LoadOptions options = targets().front();
  std::map<int, Floats> second_page;
  const Outcomes outcomes = checker_for(path).check([&](const auto& on_layer) {
    // Layer 1 fills its third page from the tokens of the second. No decoded token is in either.
    options.on_layer = [&, on_layer](int layer, int position, std::span<float> state) {
      if (on_layer) on_layer(layer, position, state);
      if (layer == 0 && position / 64 == 1) second_page[position] = {state.begin(), state.end()};
      if (layer == 0 && position / 64 == 2)
        std::ranges::copy(second_page.at(position - 64), state.begin());
    };
    return Model::load(path, options);
  });
  check_departs_at(outcomes, 1);
}

TEST_CASE("a fault that shows only when the model runs whole is found in the logits") {
  const std::filesystem::path path = model_path("tiny-e.qat");
  EditedModel faulty("tiny-e.qat");
  std::ranges::fill(faulty.tensor("blk.1.layer_output_scale").floats(), 0.3F);
  LoadOptions options = targets().front();
  const Outcomes outcomes = checker_for(path).check([&](const auto& on_layer) {
    options.on_layer = on_layer;
    return Model::load(on_layer ? path : faulty.save(), options);
  });
  CHECK_FALSE(outcomes.decode.first_departure());
  CHECK_FALSE(outcomes.decode.passed());
}

TEST_CASE("a NaN in the engine is a fault, and one in the file is called damage") {
  EditedModel faulty("tiny-e.qat");
  faulty.tensor("blk.3.post_ffw_norm").floats()[5] = NAN;
  const Outcomes outcomes =
      outcomes_of(checker_for(model_path("tiny-e.qat")), faulty.save(), targets().front());
  check_departs_at(outcomes, 3);
  CHECK_THAT(outcomes.prefill.failure, contains("not finite"));
  CHECK_THROWS_WITH(checker_for(faulty.save()), contains("after layer 3: the file is damaged"));
}

}  // namespace
}  // namespace carat::test
