// A model divided between two devices. Where the target is the CPU, a second CPU backend stands in
// for the GPU, and no bit may change.
#include <algorithm>
#include <chrono>
#include <thread>

#include "engine/memory/placement.h"
#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

Machine machine_of(const LoadOptions& options) {
  const kernels::ComputeDevice host = host_device(options);
  return {host, options.device == Device::cuda ? gpu_device(options) : host};
}

/// The tokens of each chunk, and how many of its last ones get logits.
constexpr std::pair<int, int> chunks[] = {{70, 0}, {30, 12}, {1, 1}, {1, 0},
                                          {8, 8},  {5, 2},   {85, 1}};

void check_close(const Floats& found, const Floats& expected, const std::string& model) {
  const std::vector<double> errors = row_errors(found, expected, vocabulary_size);
  const std::vector<bool> ties = router_ties(model);
  int end = 0;
  int row = 0;
  for (const auto& [size, wanted] : chunks) {
    end += size;
    for (int position = end - wanted; position < end; ++position)
      CHECK(is_within(errors.at(row++), ties[position] ? router_tie : float_weights));
  }
}

/// The wanted logits of one sequence that comes in chunks of many kinds.
Floats logits_of(const Weights& weights, const Machine& machine, OffloadSplit offload,
                 bool all_layers, int op_offload_batch = 8) {
  const PlacementOption placement(weights, machine, offload, {96, 16},
                                  {.all_layers = all_layers, .op_offload_batch = op_offload_batch});
  const std::unique_ptr<kernels::Backend> backend = placement.make_backend();

  const std::vector<kernels::PageId> global = {0, 1, 2, 3};
  const std::vector<kernels::PageId> sliding = {2, 0, 3, 1};
  const kernels::PageTables tables = {global, sliding};
  const std::vector<Token> tokens = sample_tokens(256);
  Floats logits;
  int position = 0;
  for (const auto& [size, wanted] : chunks) {
    std::vector<kernels::Row> rows(size);
    for (kernels::Row& row : rows) {
      row = {tokens[position], position, position, 0};
      ++position;
    }
    std::rotate(rows.begin(), rows.end() - wanted, rows.end());
    backend->run({rows, {&tables, 1}, wanted}, 0);
    if (wanted == 0) continue;
    logits.resize(logits.size() + wanted * vocabulary_size);
    backend->read(placement.graph.passes[0].logits, 0,
                  std::span(logits).last(wanted * vocabulary_size));
  }
  return logits;
}

TEST_CASE("wherever a model is cut, its logits are those of the CPU alone") {
  CARAT_FOR_EACH_TARGET(options);
  const Machine machine = machine_of(options);
  for (const std::string name : {"tiny-e.F32", "tiny-dense.F32", "tiny-moe.F32"}) {
    const gguf::File file(model_path(name));
    const Weights weights = find_weights(file);
    const bool has_experts = weights.config.experts.count > 0;
    std::vector<OffloadSplit> offloads;
    for (int layers = 1; layers <= weights.config.layer_count(); ++layers)
      offloads.push_back({layers, layers});
    if (has_experts) offloads.insert(offloads.end(), {{4, 3}, {4, 1}, {4, 0}, {2, 0}});
    for (OffloadSplit offload : std::vector(offloads)) {
      offload.op_offload = true;
      offloads.push_back(offload);
    }

    for (const bool all_layers : {false, true}) {
      if (all_layers && name != "tiny-e.F32") continue;
      const Floats expected = logits_of(weights, machine, {}, all_layers);
      for (const OffloadSplit offload : offloads) {
        CAPTURE(name, all_layers, offload.gpu_layers, offload.gpu_expert_layers,
                offload.op_offload);
        const Floats found = logits_of(weights, machine, offload, all_layers);
        if (options.device == Device::cpu) CHECK(std::ranges::equal(found, expected));
        check_close(found, expected, name);
      }
    }
  }
}

TEST_CASE("a model loaded with some layers on the GPU equals transformers, and finds its best") {
  CARAT_FOR_EACH_TARGET(options);
  options.gpu_layers = 2;
  options.op_offload_batch = GENERATE(as<std::optional<int>>(), std::nullopt, 0, 16);
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  CHECK(model.info().gpu_layers == (options.device == Device::cuda ? 2 : 0));
  const Floats rows = all_logits(model, sample_tokens(stored_positions), 25);
  CHECK(is_within(worst_row_error(stored_part(rows), stored_logits("tiny-e.qat"), stored_columns),
                  quantised_weights));

  Sequence sequence(model);
  sequence.feed(sample_tokens(4), Logits::top);
  const Floats last = last_logits(model, sample_tokens(4));
  CHECK(last[sequence.top().front().token] == std::ranges::max(last));
}

TEST_CASE("a streamed model has the bits of one that is wholly on the device") {
  CARAT_FOR_EACH_TARGET(options);
  const Machine machine = machine_of(options);
  for (const std::string name : {"tiny-moe.qat", "tiny-moe.Q4_K_M"}) {
    CAPTURE(name);
    const gguf::File file(model_path(name));
    const Weights weights = find_weights(file);
    const auto logits = [&](OffloadSplit offload) {
      return logits_of(weights, machine, offload, /*all_layers=*/true, /*op_offload_batch=*/1);
    };
    CHECK(std::ranges::equal(logits({4, 0, true}), logits({4, 4})));
  }
}

/// Runs nothing, and takes so long for a batch.
class SlowBackend final : public kernels::Backend {
 public:
  explicit SlowBackend(std::chrono::milliseconds time) : time_(time) {}
  std::string description() const override { return {}; }
  void run(const kernels::Batch& /*batch*/, int /*stage*/) override {
    std::this_thread::sleep_for(time_);
  }
  std::span<const kernels::TokenLogit> candidates(int /*row*/) const override { return {}; }
  void read(kernels::Buffer /*buffer*/, int /*first_row*/, std::span<float> /*values*/) override {}
  void write(kernels::Buffer /*buffer*/, int /*first_row*/,
             std::span<const float> /*values*/) override {}
  void read_cache(kernels::CacheSlice /*slice*/, std::span<std::byte> /*rows*/) override {}
  void write_cache(kernels::CacheSlice /*slice*/, std::span<const std::byte> /*rows*/) override {}

 private:
  std::chrono::milliseconds time_;
};

TEST_CASE("a slower link raises the batch size from which weights are streamed") {
  const gguf::File file(model_path("tiny-dense.qat"));
  const Graph graph = build_graph(find_weights(file), {64, 8, false, {1, 0, true}});
  const auto taking = [](int milliseconds) {
    kernels::ComputeDevice device;
    device.make_backend = [=](const kernels::Program&) {
      return std::make_unique<SlowBackend>(std::chrono::milliseconds(milliseconds));
    };
    return device;
  };
  CHECK(measure_op_offload_batch(graph.program, {taking(50), taking(0)}) == 32);
  CHECK(measure_op_offload_batch(graph.program, {taking(0), taking(50)}) > 256);
}

TEST_CASE("an 8-bit KV cache takes 53% of the memory, and its logits stay close") {
  CARAT_FOR_EACH_TARGET(options);
  const auto cache_bytes = [](const ModelInfo& info) {
    return info.host_memory.cache + info.gpu_memory.cache;
  };
  options.context = 1024;
  const int step = GENERATE(1, stored_positions);
  for (const std::string name : {"tiny-e.F32", "tiny-dense.F32"}) {
    CAPTURE(name, step);
    options.cache_type = CacheType::f16;
    const ModelInfo wide = Model::plan(model_path(name), options);
    options.cache_type = CacheType::q8_0;
    const Model model = Model::load(model_path(name), options);
    CHECK(64 * cache_bytes(model.info()) == 34 * cache_bytes(wide));
    const Floats rows = all_logits(model, sample_tokens(stored_positions), step);
    CHECK(is_within(worst_row_error(stored_part(rows), stored_logits(name), stored_columns),
                    q8_cache));
  }
}

}  // namespace
}  // namespace carat::test
