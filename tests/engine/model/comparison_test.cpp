// The options that take a technique away, to measure it, change the time and memory alone.
#include <algorithm>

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

TEST_CASE("uncompiled is a stage for each step, on one device, and unpaged is a single page") {
  const gguf::File file(model_path("tiny-e.qat"));
  const Weights weights = find_weights(file);
  LoadOptions options = without_techniques({.context = 3000}, true, true);
  const Hardware host = host_hardware(options);

  const Placement placement = fit(weights, options, {host});
  const kernels::Program& program = placement.graph.program;
  CHECK(program.end_of_pass(0) == std::ssize(program.ops));
  CHECK(placement.geometry.page_tokens == 4096);
  CHECK(placement.info.host_memory.cache ==
        program.page_bytes(global_pool) + program.page_bytes(sliding_pool));

  options.gpu_layers = 2;
  CHECK_THROWS_WITH(fit(weights, options, {host, host}),
                    "a model that is split between the GPU and the CPU cannot run uncompiled");
}

}  // namespace
}  // namespace carat::test
