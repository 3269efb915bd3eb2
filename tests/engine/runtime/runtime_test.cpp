// The engine's parts below the public API, where memory can be made scarce and batches watched.
#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "tests/engine/runtime/support.h"

namespace carat::test {
namespace {

using kernels::Rows;

struct Tiny {
  gguf::File file{model_path("tiny-e.qat")};
  Weights weights = find_weights(file);
};

/// Gives token + position as every logit, and counts its batches.
class EchoBackend : public kernels::Backend {
 public:
  static constexpr Token fatal_token = 13;

  explicit EchoBackend(std::atomic<int>& batches) : batches_(batches) {}

  std::string description() const override { return "echo"; }

  void run(const kernels::Batch& batch, int /*stage*/) override {
    ++batches_;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    results_.clear();
    for (const kernels::Row& row : batch.rows) {
      if (row.token == fatal_token) throw Error("the device fell over");
      results_.push_back({row.token, static_cast<float>(row.token + row.position)});
    }
  }

  std::span<const kernels::TokenLogit> candidates(int row) const override {
    return {&results_[row], 1};
  }

  void read(kernels::Buffer buffer, int first_row, std::span<float> values) override {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = results_[first_row + i / buffer.width].logit;
  }

  void write(kernels::Buffer, int, std::span<const float>) override {}
  void read_cache(kernels::CacheSlice, std::span<std::byte>) override {}
  void write_cache(kernels::CacheSlice, std::span<const std::byte>) override {}

 private:
  std::atomic<int>& batches_;
  std::vector<kernels::TokenLogit> results_;
};

float feed(StepLoop& loop, SequenceState& sequence, const std::vector<Token>& tokens) {
  sequence.truncate_and_append(sequence.size(), tokens);
  sequence.request_logits(1);
  compute(loop, sequence);
  return sequence.logits().front();
}

TEST_CASE("the graph narrows at the last layer that owns a cache") {
  const Tiny tiny;
  const auto ops_on_all_rows = [](const kernels::Program& program) {
    return std::ranges::count(program.ops, Rows::all, &kernels::Op::rows);
  };
  const kernels::Program skipping = build_graph(tiny.weights, {128, 8}).program;
  CHECK(skipping.caches.size() == 3);
  CHECK(ops_on_all_rows(skipping) == 4 + 2 * 7 + 1);

  const kernels::Program full = build_graph(tiny.weights, {128, 8, true}).program;
  CHECK(full.ops.size() == 4 + 6 * 7 + 1);
  CHECK(ops_on_all_rows(full) == 4 + 6 * 7);

  const std::vector<float>& frequencies = full.ropes[global_pool].frequencies;
  CHECK(frequencies[63] > 0);
  CHECK(std::ranges::count(frequencies, 0.0F) == 192);
}

TEST_CASE("running out of pages fails one request and leaves every sequence usable") {
  const Tiny tiny;
  PlacementOption placement =
      fit(tiny.weights, {.context = 256, .batch = 64}, {host_device({.threads = 1})});
  placement.budget.spare_bytes = 0;
  BareLoop bare(tiny.weights, std::move(placement));

  SequenceState first(bare.runner, false);
  const float alone = feed(bare.loop, first, sample_tokens(150));
  first.truncate_and_append(0);
  SequenceState second(bare.runner, false);
  feed(bare.loop, second, sample_tokens(100, 1));
  CHECK_THROWS_WITH(feed(bare.loop, first, sample_tokens(150)), contains("KV cache"));
  CHECK_NOTHROW(feed(bare.loop, second, {700}));

  second.truncate_and_append(0);
  CHECK(feed(bare.loop, first, {}) == alone);
}

TEST_CASE("the number of CPU threads changes no bit") {
  const auto logits_with = [](int threads) {
    const LoadOptions options = {.device = Device::cpu, .threads = threads};
    return all_logits(Model::load(model_path("tiny-e.qat"), options), sample_tokens(70), 23);
  };
  CHECK(std::ranges::equal(logits_with(3), logits_with(1)));
}

TEST_CASE("threads share batches, and each gets its own results") {
  constexpr int threads = 8;
  constexpr int steps = 40;
  const Tiny tiny;
  std::atomic<int> batches = 0;
  kernels::ComputeDevice echo = host_device({});
  echo.make_backend = [&](const auto&) { return std::make_unique<EchoBackend>(batches); };
  BareLoop bare(tiny.weights, fit(tiny.weights, {}, {echo}));

  const auto count_right = [&](Token token) {
    SequenceState sequence(bare.runner, false);
    int right = 0;
    for (int step = 0; step < steps; ++step)
      right +=
          feed(bare.loop, sequence, {7, token}) == static_cast<float>(token + 2 * step + 1) ? 1 : 0;
    return right;
  };
  std::vector<std::future<int>> running(threads);
  for (int i = 0; i < threads; ++i)
    running[i] = std::async(std::launch::async, count_right, 100 * i);
  for (std::future<int>& result : running) CHECK(result.get() == steps);
  CHECK(batches < threads * steps / 2);

  SequenceState sequence(bare.runner, false);
  CHECK_THROWS_WITH(feed(bare.loop, sequence, {EchoBackend::fatal_token}), contains("fell over"));
  CHECK(sequence.num_computed() == 0);
  CHECK(count_right(5) == steps);
}

}  // namespace
}  // namespace carat::test
