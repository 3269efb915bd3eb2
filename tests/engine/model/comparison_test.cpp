// The options for benchmarks and checks may change time and memory, but not the results.
#include <algorithm>
#include <map>

#include "engine/memory/placement.h"
#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

LoadOptions without_techniques(LoadOptions options, bool uncompiled, bool unpaged) {
  options.uncompiled = uncompiled;
  options.unpaged = unpaged;
  return options;
}

TEST_CASE("uncompiled and unpaged models give the same logits") {
  CARAT_FOR_EACH_TARGET(options);
  const std::string name = GENERATE("tiny-e.qat", "tiny-dense.BF16", "tiny-moe.Q6_K");
  options.context = 200;
  const auto logits_with = [&](const LoadOptions& chosen) {
    const Model model = Model::load(model_path(name), chosen);
    Floats logits = all_logits(model, sample_tokens(75), 37);  // past a page, and one row alone
    std::ranges::copy(last_logits(model, sample_tokens(70, 1)), std::back_inserter(logits));
    return logits;
  };
  const Floats expected = logits_with(options);
  for (const auto& [uncompiled, unpaged] : {std::pair{true, false}, {false, true}}) {
    CAPTURE(name, uncompiled, unpaged);
    const Floats found = logits_with(without_techniques(options, uncompiled, unpaged));
    CHECK(std::ranges::equal(found, expected));
  }
}

TEST_CASE("an uncompiled and unpaged model drafts and answers as the usual one does") {
  CARAT_FOR_EACH_TARGET(options);
  options.context = 128;
  options.drafter = model_path("assistant-tiny-e.qat");
  const auto guesses_and_answer = [](const LoadOptions& chosen) {
    std::vector<Token> all;
    const auto keep = [&](std::span<const Token> /*tokens*/, std::span<Token> draft) {
      all.insert(all.end(), draft.begin(), draft.end());
    };
    Sequence sequence(Model::load(model_path("tiny-e.qat"), chosen));
    const Generation generation =
        sequence.generate(sample_tokens(58), {{.seed = 1}, 10, 2, keep}, {});
    CHECK(generation.statistics.drafted_tokens > 0);
    all.insert(all.end(), sequence.tokens().begin(), sequence.tokens().end());
    return all;
  };
  CHECK(guesses_and_answer(without_techniques(options, true, true)) == guesses_and_answer(options));
}

TEST_CASE("uncompiled is a stage for each op, on one device, and unpaged is a single page") {
  const gguf::File file(model_path("tiny-e.qat"));
  const Weights weights = find_weights(file);
  LoadOptions options = without_techniques({.context = 3000}, true, true);
  const kernels::ComputeDevice host = host_device(options);

  const PlacementOption placement = fit(weights, options, {host});
  const kernels::Program& program = placement.graph.program;
  CHECK(program.end_of_pass(0) == std::ssize(program.ops));
  CHECK(placement.geometry.page_tokens == 4096);
  CHECK(placement.info.host_memory.cache ==
        program.page_bytes(global_pool) + program.page_bytes(sliding_pool));

  options.gpu_layers = 2;
  CHECK_THROWS_WITH(fit(weights, options, {host, host}),
                    "a model that is split between the GPU and the CPU cannot run uncompiled");
}

TEST_CASE("on_layer sees each layer that a token passes through, and leaves the logits alone") {
  CARAT_FOR_EACH_TARGET(options);
  const Floats expected =
      last_logits(Model::load(model_path("tiny-e.F32"), options), sample_tokens(70));
  std::map<int, std::vector<int>> layers_of;
  options.on_layer = [&](int layer, int position, std::span<float> /*state*/) {
    layers_of[position].push_back(layer);
  };
  const Floats found =
      last_logits(Model::load(model_path("tiny-e.F32"), options), sample_tokens(70));
  CHECK(is_within(worst_row_error(found, expected), against_itself));
  CHECK(layers_of.size() == 70);
  CHECK(layers_of[68] == std::vector{0, 1});  // layer 2 stores the last keys and values
  CHECK(layers_of[69] == std::vector{0, 1, 2, 3, 4, 5});
}

TEST_CASE("what on_layer writes is the next layer's input, on both devices of a split model") {
  CARAT_FOR_EACH_TARGET(options);
  const gguf::File file(model_path("tiny-moe.F32"));
  const Weights weights = find_weights(file);
  // With the CPU as the target, a second CPU backend stands in for the GPU.
  const kernels::ComputeDevice host = host_device(options);
  const Machine machine = {host, options.device == Device::cuda ? gpu_device(options) : host};

  // Returns the outputs of the layers after `replaced`, whose own output becomes all ones.
  const auto outputs_after = [&](int replaced, Token token, OffloadSplit split) {
    Floats outputs;
    LoadOptions observed;
    observed.on_layer = [&](int layer, int /*position*/, std::span<float> state) {
      if (layer == replaced) std::ranges::fill(state, 1.0F);
      if (layer > replaced) outputs.insert(outputs.end(), state.begin(), state.end());
    };
    const PlacementOption placement(weights, machine, split, {8, 8}, observed);
    const kernels::PageId page = 0;
    const kernels::PageTables tables = {std::span(&page, 1), std::span(&page, 1)};
    const kernels::Row row = {token};
    placement.make_backend()->run({{&row, 1}, {&tables, 1}, 1}, 0);
    return outputs;
  };
  for (const int replaced : {0, 1, 2}) {
    const Floats expected = outputs_after(replaced, 600, {});
    REQUIRE(std::ssize(expected) == (3 - replaced) * 256);
    for (const OffloadSplit split : {OffloadSplit{2, 2}, {4, 1}, {3, 0}}) {
      CAPTURE(replaced, split.gpu_layers, split.gpu_expert_layers);
      CHECK(is_within(worst_row_error(outputs_after(replaced, 700, split), expected, 256),
                      float_weights));
    }
  }
}

}  // namespace
}  // namespace carat::test
