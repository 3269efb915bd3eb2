// How models are fitted into devices that exist only as numbers.
#include <algorithm>

#include "engine/memory/placement.h"
#include "tests/engine/models.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

namespace split = kernels::split;

constexpr std::size_t mebibyte = 1 << 20;

struct Tiny {
  explicit Tiny(const std::string& name) : file(model_path(name)), weights(find_weights(file)) {}

  gguf::File file;
  Weights weights;
};

/// On it each op's weights take 1 MiB, or 20 if they are experts, and a row of the batch 64 KiB.
kernels::ComputeDevice card_with(std::size_t bytes) {
  const auto footprint = [](const kernels::Program& program) {
    std::size_t weights = 0;
    for (const kernels::Op& op : program.ops) {
      if (!op.streamed) weights += std::holds_alternative<kernels::MoE>(op.kind) ? 20 : 1;
    }
    return kernels::Footprint{weights * mebibyte, static_cast<std::size_t>(program.max_rows) << 16};
  };
  return {"the card", bytes, 2048, 64, footprint, {}};
}

std::size_t total(const MemoryPlan& plan) { return plan.resident + plan.cache + plan.scratch; }

struct Outcome {
  PlacementOption placement;
  std::string notices;

  const ModelInfo& info() const { return placement.info; }
  int batch() const { return placement.graph.program.max_rows; }
};

Outcome place_on(const Tiny& tiny, double mebibytes, LoadOptions options = {}) {
  std::optional<PlacementOption> chosen;
  std::string notices;
  options.on_notice = [&](std::string_view line) { (notices += line) += '\n'; };
  place(
      tiny.weights, options, [&](PlacementOption placement) { chosen = std::move(placement); },
      [&](const LoadOptions&) {
        return card_with(static_cast<std::size_t>(mebibytes * mebibyte));
      });
  return {std::move(chosen).value(), notices};
}

TEST_CASE("a companion gets the GPU only if the whole model and its context still fit") {
  const Tiny tiny("tiny-e.qat");
  const std::array companions = {
      Companion{"", &MemoryPlan::drafter, [](auto...) { return 300 * mebibyte; }, true},
      Companion{"", &MemoryPlan::vision, [](auto...) { return 100 * mebibyte; }, true}};
  for (std::size_t mebibytes = 40; mebibytes < 1000; mebibytes += 60) {
    CAPTURE(mebibytes);
    const Machine machine = {host_device({}), card_with(mebibytes * mebibyte)};
    const ModelInfo alone = fit(tiny.weights, {}, machine).info;
    const PlacementOption shared = fit(tiny.weights, {}, machine, companions);
    const MemoryPlan& gpu = shared.info.gpu_memory;
    CHECK(shared.info.gpu_layers == alone.gpu_layers);
    CHECK(shared.info.context >= std::min(alone.context, ample_context));
    CHECK(total(gpu) + gpu.drafter + gpu.vision <= mebibytes * mebibyte);
    CHECK(gpu.drafter + shared.info.host_memory.drafter == 300 * mebibyte);
    CHECK(gpu.vision + shared.info.host_memory.vision == 100 * mebibyte);
    if (mebibytes < 100 || mebibytes > 700) CHECK((gpu.vision > 0) == (mebibytes > 700));
  }
}

TEST_CASE("only a companion that is sure to be needed may shrink the batch") {
  const Tiny tiny("tiny-e.qat");
  const Machine machine = {host_device({}), card_with(200 * mebibyte)};
  const auto beside = [&](bool is_optional) {
    const Companion companion = {"images", &MemoryPlan::vision,
                                 [](auto...) { return 50 * mebibyte; }, is_optional};
    const PlacementOption placement =
        fit(tiny.weights, {.context = 4096}, machine, {&companion, 1});
    return std::pair(placement.graph.batch, placement.info.gpu_memory.vision > 0);
  };
  CHECK(beside(/*is_optional=*/true) == std::pair(2048, false));
  CHECK(beside(/*is_optional=*/false) == std::pair(1024, true));
}

TEST_CASE("the batch does not shrink below the rows that an image needs anyway") {
  const Tiny tiny("tiny-dense.qat");
  const LoadOptions options = {.vram = 1, .mmproj = "any"};
  int squeezed = 0;
  for (double mebibytes = 100; mebibytes < 400; mebibytes += 20) {
    const Outcome outcome = place_on(tiny, mebibytes, options);
    if (outcome.info().gpu_layers < outcome.info().layers) continue;
    CHECK(outcome.placement.graph.batch == outcome.batch());
    squeezed += outcome.batch() < 2048 ? 1 : 0;
  }
  CHECK(squeezed > 0);
}

TEST_CASE(
    "a GPU short of memory swaps checkpoints, then gives up context, then batch, but no layer") {
  const Tiny tiny("tiny-e.qat");
  const auto fitted = [&](double beside_weights, const LoadOptions& options = {}) {
    const Outcome outcome = place_on(tiny, 49 + beside_weights, options);
    CHECK(outcome.notices.empty());
    CHECK(outcome.info().gpu_layers == 6);
    CHECK(total(outcome.info().gpu_memory) + outcome.placement.budget.spare_bytes ==
          outcome.placement.machine.gpu->bytes);
    CHECK(outcome.placement.geometry.held_checkpoints == 2);
    const bool swaps = outcome.placement.graph.program.pools[sliding_pool].device_pages > 0;
    CHECK(swaps == (outcome.info().host_memory.cache > 0));
    return std::tuple(outcome.batch(), outcome.info().context / 1000, swaps);
  };
  CHECK(fitted(1000) == std::tuple(2048, 131, false));
  CHECK(fitted(199) == std::tuple(2048, 33, false));  // 65 MiB are left, at 2 KiB a token
  CHECK(fitted(199, {.context = 60000}) == std::tuple(1024, 60, true));
  CHECK(std::get<0>(fitted(89)) == 1024);
  CHECK(std::get<0>(fitted(89, {.vram = 1})) == 256);
  CHECK(std::get<0>(fitted(39)) == 256);
  CHECK(fitted(10.5) == std::tuple(32, 4, true));
}

TEST_CASE("experts go to the CPU before layers do, and one line says so") {
  const Tiny tiny("tiny-moe.qat");
  const auto share = [&](double mebibytes) {
    const Outcome outcome =
        place_on(tiny, mebibytes, {.context = 64, .batch = 16, .op_offload_batch = 0});
    CHECK(std::ranges::count(outcome.notices, '\n') <= 1);
    return std::tuple(outcome.info().gpu_layers, outcome.info().cpu_expert_layers,
                      outcome.notices.substr(0, outcome.notices.find(':')));
  };
  // A layer is 7 MiB and its experts 20; the input, the head and the scratch are 1 each.
  CHECK(share(113) == std::tuple(4, 0, ""));
  CHECK(share(111) == std::tuple(4, 1, "using the CPU for the experts of 1 of 4 layers"));
  CHECK(share(53) == std::tuple(4, 3, "using the CPU for the experts of 3 of 4 layers"));
  CHECK(share(33) == std::tuple(4, 4, "using the CPU for the experts of 4 of 4 layers"));
  CHECK(share(31) == std::tuple(3, 3, "using the CPU for 1 of 4 layers and all experts"));
  CHECK(share(10) == std::tuple(1, 1, "using the CPU for 3 of 4 layers and all experts"));
  CHECK(share(9) == std::tuple(0, 0, "using the CPU"));
}

TEST_CASE("experts stay on the CPU if they are asked to, and more if they must") {
  const auto share = [](const char* name, double mebibytes, int asked, std::optional<int> layers) {
    const Outcome outcome = place_on(Tiny(name), mebibytes,
                                     {.context = 64,
                                      .batch = 16,
                                      .gpu_layers = layers,
                                      .op_offload_batch = 0,
                                      .cpu_expert_layers = asked});
    return std::tuple(outcome.info().gpu_layers, outcome.info().cpu_expert_layers,
                      outcome.notices.empty());
  };
  CHECK(share("tiny-moe.qat", 500, 2, {}) == std::tuple(4, 2, true));
  CHECK(share("tiny-moe.qat", 500, 2, 99) == std::tuple(4, 2, true));
  CHECK(share("tiny-moe.qat", 500, 99, {}) == std::tuple(4, 4, true));
  CHECK(share("tiny-moe.qat", 500, 2, 3) == std::tuple(3, 1, true));
  CHECK(share("tiny-moe.qat", 53, 2, {}) == std::tuple(4, 3, false));
  CHECK(share("tiny-e.qat", 500, 2, {}) == std::tuple(6, 0, true));
}

TEST_CASE("op offload keeps every KV cache on the GPU, unless that does not fit or is turned off") {
  const Tiny tiny("tiny-dense.qat");
  const auto streamed_ops = [&](double mebibytes, std::optional<int> op_offload_batch) {
    const Outcome outcome = place_on(
        tiny, mebibytes,
        {.context = 4096, .batch = 16, .gpu_layers = 1, .op_offload_batch = op_offload_batch});
    const split::Plan plan =
        split::divide(outcome.placement.graph.program, outcome.placement.graph.sides);
    const auto count =
        std::ranges::count_if(plan.parts[split::gpu].program.ops, &kernels::Op::streamed);
    CHECK(plan.parts[split::host].program.caches.size() == (count > 0 ? 0 : 3));
    return count;
  };
  // Layers 1 and 2 have four matmul ops each, and layer 3 has one before only output rows remain.
  CHECK(streamed_ops(100, std::nullopt) == 9);
  CHECK(streamed_ops(100, 0) == 0);
  CHECK(streamed_ops(15, std::nullopt) == 0);
  CHECK_THROWS_WITH(streamed_ops(100, -1), contains("op_offload_batch"));
}

TEST_CASE(
    "under a budget, a batch that streams weights shrinks only to keep half as much context") {
  const Tiny tiny("tiny-dense.qat");
  int least_context = ample_context;
  for (int mebibytes = 60; mebibytes < 200; mebibytes += 4) {
    const Outcome outcome = place_on(tiny, mebibytes, {.vram = 1, .gpu_layers = 1});
    if (outcome.batch() == 1024) least_context = std::min(least_context, outcome.info().context);
  }
  CHECK(least_context >= ample_context / 2);
  CHECK(least_context < ample_context * 3 / 4);
}

TEST_CASE("a number of layers is taken as it is, or refused with the numbers") {
  const Tiny tiny("tiny-moe.qat");
  const auto with_layers = [](int layers) {
    return LoadOptions{.context = 64, .batch = 16, .gpu_layers = layers};
  };
  for (const int layers : {0, 1, 3, 4, 99}) {
    const Outcome outcome = place_on(tiny, 1000, with_layers(layers));
    CHECK(outcome.notices.empty());
    CHECK(outcome.info().gpu_layers == std::min(layers, 4));
    CHECK(outcome.info().cpu_expert_layers == 0);
    CHECK((outcome.info().device == Device::cuda) == (layers > 0));
    CHECK((outcome.placement.graph.sides.back() == split::gpu) == (layers >= 4));
  }
  CHECK_THROWS_WITH(place_on(tiny, 50, with_layers(2)),
                    contains("2 layers need 57 MiB") && contains("the card has 50 MiB"));
  CHECK_THROWS_WITH(place_on(tiny, 50, with_layers(99)), contains("the model needs 112 MiB"));
  CHECK_THROWS_WITH(place_on(tiny, 50, with_layers(-1)), contains("gpu_layers"));
}

TEST_CASE("a host short of memory says so before loading") {
  const Tiny tiny("tiny-e.qat");
  Machine machine = {host_device({.threads = 1})};
  machine.host.bytes = 64 * mebibyte;
  CHECK(total(fit(tiny.weights, {}, machine).info.host_memory) <= 56 * mebibyte);
  CHECK_THROWS_WITH(
      fit(tiny.weights, {.context = 131072}, machine),
      contains("beside its weights with a context of 131072") && contains("this machine has"));
}

TEST_CASE("under any cap a model is refused with numbers, or no use of its pages exceeds the cap") {
  for (const std::string name : {"tiny-e.qat", "tiny-dense.qat", "tiny-moe.qat"}) {
    const Tiny tiny(name);
    CHECK_THROWS_WITH(place_on(tiny, 7, {.device = Device::cuda}),
                      contains("one layer needs") && contains("the card has 7 MiB"));
    for (double mebibytes = 17; mebibytes < 500; mebibytes *= 1.3) {
      CAPTURE(name, mebibytes);
      const PlacementOption placement =
          place_on(tiny, mebibytes, {.device = Device::cuda}).placement;
      const split::Part part =
          split::divide(placement.graph.program, placement.graph.sides).parts[split::gpu];
      const kernels::Footprint footprint = placement.machine.gpu->footprint(part.program);
      std::size_t at_full_context = footprint.weights + footprint.scratch;
      std::size_t most_beyond = 0;
      for (const int pool : {global_pool, sliding_pool}) {
        const PageBudget::Pool budget = placement.budget.pools[pool];
        CHECK(budget.reserved_pages == placement.geometry.max_pages(pool, part.program.max_rows));
        const int frames = placement.graph.program.pools[pool].device_pages;
        at_full_context +=
            std::min(budget.reserved_pages, frames > 0 ? frames : 1 << 30) * part.page_bytes(pool);
        const std::size_t spare_pages = placement.budget.spare_bytes / budget.page_bytes;
        most_beyond = std::max(most_beyond, spare_pages * part.page_bytes(pool));
      }
      CHECK(total(placement.info.gpu_memory) == at_full_context);
      CHECK(at_full_context + most_beyond <= placement.machine.gpu->bytes);
    }
  }
}

TEST_CASE("the host keeps the weights that the GPU does not take, and tables that it gathers") {
  const Tiny tiny("tiny-e.qat");
  const auto size = [&](const std::string& name) {
    return tiny.file.tensor(name + ".weight").data.size();
  };
  std::size_t vectors = 0;
  std::size_t last_layer = 0;
  for (const gguf::Tensor& tensor : tiny.file.tensors()) {
    if (tensor.shape.size() == 1) {
      vectors += tensor.data.size();
    } else if (tensor.name.starts_with("blk.5.")) {
      last_layer += tensor.data.size();
    }
  }
  const MemoryPlan idle = place_on(tiny, 1000).info().host_memory;
  CHECK(total(idle) == vectors);
  CHECK(idle.lazy == size("per_layer_token_embd") + size("token_embd"));

  const MemoryPlan busy = place_on(tiny, 1000, {.gpu_layers = 5}).info().host_memory;
  CHECK(busy.resident == vectors + last_layer + size("token_embd"));
  CHECK(busy.lazy == size("per_layer_token_embd"));
}

TEST_CASE("each device has only the caches and slots that it uses, and little crosses") {
  const Tiny tiny("tiny-e.qat");
  const auto plan_for = [&](int layers) {
    const Graph graph = build_graph(tiny.weights, {64, 8, false, {layers, layers}});
    return split::divide(graph.program, graph.sides);
  };
  const auto floats_crossing = [](const split::Plan& plan) {
    int floats = 0;
    for (const kernels::Buffer buffer : plan.segments.at(1).crossing) floats += buffer.width;
    return floats;
  };
  // Layers 0 and 1 own sliding caches, 2 the global one; 3 and 4 read layer 1's, and 5 layer 2's.
  const split::Plan early = plan_for(1);
  CHECK(early.parts[split::gpu].page_bytes(global_pool) == 0);
  CHECK(early.parts[split::gpu].program.pools.size() == 1);
  CHECK(early.parts[split::host].program.caches.size() == 2);
  CHECK(floats_crossing(early) == 2 * 256 + 5 * 256);  // x, a branch, and the per-layer inputs
  CHECK(early.segments[1].crossing.size() == 4);

  const split::Plan late = plan_for(5);
  CHECK(late.parts[split::gpu].program.caches.size() == 3);
  CHECK(late.parts[split::host].program.caches.size() == 1);
  CHECK(floats_crossing(late) == 2 * 256 + 256 + 2 * 512);  // and layer 2's keys and values
  const int logits = build_graph(tiny.weights, {64, 8, false, {5, 5}}).passes[0].logits.slot;
  CHECK(std::ranges::count(late.parts[split::gpu].slots, logits) == 0);
  CHECK(std::ranges::count(late.parts[split::host].slots, logits) == 1);

  Graph unmirrored = build_graph(tiny.weights, {64, 8});
  std::fill(unmirrored.sides.end() - 8, unmirrored.sides.end(), split::gpu);
  CHECK_THROWS_WITH(split::divide(unmirrored.program, unmirrored.sides),
                    contains("another device"));
}

}  // namespace
}  // namespace carat::test
