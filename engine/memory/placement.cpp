// The devices of this machine, and the memory that one placement takes on them.
#include "engine/memory/placement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <set>
#include <utility>

#include "carat/image.h"
#include "engine/model/op_profile.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/encoder/backend.h"
#include "kernels/cpu/system.h"
#include "kernels/split/backend.h"

namespace carat {
namespace {

namespace split = kernels::split;

// Unless the user has set a budget, some memory is left to the driver and to other programs.
constexpr std::size_t gpu_headroom = std::size_t{256} << 20;

void check_choice(std::string_view name, const std::string& value,
                  const std::vector<std::string>& choices) {
  if (value != "auto" && std::ranges::find(choices, value) == choices.end()) {
    throw Error(fmt::format("{}: expected auto or one that this machine runs ({}), found '{}'",
                            name, fmt::join(choices, ", "), value));
  }
}

std::size_t total_bytes(const std::vector<std::span<const std::byte>>& ranges) {
  std::size_t bytes = 0;
  for (const auto& range : ranges) bytes += range.size();
  return bytes;
}

MappedWeights sort_weights(const Weights& weights, const split::Part& on_gpu) {
  std::set<const std::byte*> uploaded;
  for (const kernels::Matrix& matrix : on_gpu.multiplied) uploaded.insert(matrix.data);

  MappedWeights mapped = {.lazy = weights.lazy};
  for (const std::span<const std::byte> tensor : weights.resident) {
    const bool is_uploaded = uploaded.contains(tensor.data());
    (is_uploaded ? mapped.uploaded : mapped.resident).push_back(tensor);
    // The host gathers from a tied embedding table even when the GPU has it for the LM head.
    if (is_uploaded && tensor.data() == weights.token_embd.data) mapped.lazy.push_back(tensor);
  }
  return mapped;
}

/// An eighth of main memory is left to other programs. Mapped weights can be read again from the
/// file, so a model that is larger than memory still runs, with another eighth for everything else.
std::size_t host_room(std::size_t memory, std::size_t weights) {
  return std::max(memory - memory / 8, weights + memory / 8);
}

int page_tokens(const ModelConfig& config, const LoadOptions& options) {
  const int usual = GraphOptions().page_tokens;
  if (!options.unpaged) return usual;
  const int context = options.context > 0 ? options.context : config.context;
  const auto tokens = static_cast<int>(std::bit_ceil<unsigned>(std::max(context, usual)));
  for (const LayerShape& layer : config.layers) {
    // Kernels count a layer's keys and values within a page in an int.
    if (std::int64_t{tokens} * layer.kv_heads * layer.head_size > 1 << 30)
      throw Error(fmt::format("a context of {} tokens is too long for one page", context));
  }
  return tokens;
}

}  // namespace

kernels::ComputeDevice host_device(const LoadOptions& options) {
  namespace cpu = kernels::cpu;
  check_choice("isa", options.isa, cpu::instruction_sets());
  const cpu::Options chosen = {options.isa, options.threads, make_profiler(options, Device::cpu)};
  const auto footprint = [chosen](const auto& program) { return cpu::footprint(program, chosen); };
  const auto make = [chosen](const auto& program) { return cpu::make_backend(program, chosen); };
  return {.name = "this machine",
          .bytes = cpu::memory_bytes(),
          .preferred_batch = cpu::preferred_rows,
          .footprint = footprint,
          .make_backend = make,
          .encoder_footprint = footprint,
          .make_encoder = make,
          .instruction_sets = cpu::instruction_sets(),
          .threads = cpu::choose_threads(chosen)};
}

kernels::ComputeDevice gpu_device(const LoadOptions& options) {
  kernels::ComputeDevice gpu = kernels::open_gpu(
      {options.gpu_isa, kernels::cpu::choose_threads({options.isa, options.threads}),
       options.on_notice, make_profiler(options, Device::cuda)});
  check_choice("gpu_isa", options.gpu_isa, gpu.instruction_sets);
  if (options.vram > 0) {
    gpu.name = "the budget for " + gpu.name;
    gpu.bytes = std::min(gpu.bytes, options.vram);
  } else {
    gpu.bytes -= std::min(gpu.bytes, gpu_headroom);
  }
  return gpu;
}

int image_rows(const Weights& weights, const LoadOptions& options) {
  const bool may_have_images = !options.mmproj.empty() || options.find_mmproj;
  return may_have_images && weights.config.bidirectional_images() ? Image::budgets.back() : 0;
}

PlacementOption::PlacementOption(const Weights& weights, Machine devices, OffloadSplit offload,
                                 BatchSizes batch_sizes, const LoadOptions& options)
    : machine(std::move(devices)),
      sizes(batch_sizes),
      graph(build_graph(
          weights,
          {sizes.batch, sizes.num_outputs, options.all_layers, offload,
           image_rows(weights, options), page_tokens(weights.config, options), options.on_layer,
           options.cache_type == CacheType::q8_0 ? kernels::Format::q8_0 : kernels::Format::f16})),
      op_offload_batch_(options.op_offload_batch) {
  const ModelConfig& config = weights.config;
  const int experts_on_cpu = offload.gpu_layers - offload.gpu_expert_layers;
  info.name = config.published_size().value_or("custom");
  info.layers = config.layer_count();
  info.device = offload.gpu_layers > 0 ? Device::cuda : Device::cpu;
  info.gpu_layers = offload.gpu_layers;
  info.cpu_expert_layers = config.experts.count > 0 ? experts_on_cpu : 0;
  info.threads = machine.host.threads;
  geometry = {graph.program.page_tokens, config.window, 0, sizes.held_checkpoints};
  if (sizes.swaps_checkpoints) {
    const PageGeometry without = {geometry.page_tokens, config.window, config.context, 0};
    graph.program.pools[sliding_pool].device_pages =
        without.max_pages(sliding_pool, graph.program.max_rows);
  }

  const split::Plan plan = split::divide(graph.program, graph.sides);
  for (const Side side : split::sides) {
    const split::Part& part = plan.parts[side];
    if (part.empty()) continue;
    const kernels::Footprint footprint = machine[side].footprint(part.program);
    DeviceShare& share = shares_[side];
    share.memory = {.resident = footprint.weights, .scratch = footprint.scratch};
    for (const int pool : {global_pool, sliding_pool})
      share.page_bytes[pool] = part.page_bytes(pool);
    share.room = machine[side].bytes;
  }

  mapped = sort_weights(weights, plan.parts[split::gpu]);
  DeviceShare& host = shares_[split::host];
  host.memory.resident = total_bytes(mapped.resident);
  host.memory.lazy = total_bytes(mapped.lazy);
  host.memory.scratch += sizeof(float) * plan.crossing_floats;
  host.room = host_room(machine.host.bytes, host.memory.resident);
}

bool PlacementOption::fits(int context) const {
  return std::ranges::all_of(
      split::sides, [&](Side side) { return needed_bytes(side, context) <= shares_[side].room; });
}

void PlacementOption::choose_context(int min, int max) {
  if (!fits(min)) throw Error(describe_shortage(min));
  int context = max;
  while (!fits(context)) context = std::max(context - geometry.page_tokens, min);

  info.context = geometry.context = context;
  info.host_memory = memory(split::host, context);
  info.gpu_memory = memory(split::gpu, context);
  budget = page_budget(context);
}

std::unique_ptr<kernels::Backend> PlacementOption::make_backend() const {
  int streaming_rows = std::numeric_limits<int>::max();
  if (std::ranges::any_of(graph.program.ops, &kernels::Op::streamed))
    streaming_rows =
        op_offload_batch_ ? *op_offload_batch_ : measure_op_offload_batch(graph.program, machine);
  const auto make_part = [this](Side side, const kernels::Program& part) {
    return make_observed_backend(graph, side, part, machine[side].make_backend);
  };
  return split::make_backend(graph.program, graph.sides, make_part, streaming_rows);
}

int PlacementOption::max_pages(int pool, int context) const {
  PageGeometry with_context = geometry;
  with_context.context = context;
  return with_context.max_pages(pool, graph.program.max_rows);
}

int PlacementOption::swapped_pages(int context) const {
  const int on_gpu = graph.program.pools[sliding_pool].device_pages;
  return on_gpu > 0 ? std::max(max_pages(sliding_pool, context) - on_gpu, 0) : 0;
}

MemoryPlan PlacementOption::memory(Side side, int context) const {
  MemoryPlan plan = shares_[side].memory;
  for (const int pool : {global_pool, sliding_pool})
    plan.cache += shares_[side].page_bytes[pool] * max_pages(pool, context);
  const std::size_t swapped = swapped_pages(context) * shares_[split::gpu].page_bytes[sliding_pool];
  plan.cache = side == split::gpu ? plan.cache - swapped : plan.cache + swapped;
  return plan;
}

std::size_t PlacementOption::needed_bytes(Side side, int context) const {
  const MemoryPlan plan = memory(side, context);
  return plan.resident + plan.cache + plan.scratch;
}

std::string PlacementOption::describe_shortage(int context) const {
  const bool gpu_is_short = needed_bytes(split::gpu, context) > shares_[split::gpu].room;
  const Side side = gpu_is_short ? split::gpu : split::host;
  const std::string subject = !gpu_is_short || info.gpu_layers == info.layers ? "the model needs"
                              : info.gpu_layers == 1
                                  ? "one layer needs"
                                  : fmt::format("{} layers need", info.gpu_layers);
  // The host's weights are left out, since they need not all be in memory at once.
  const std::size_t left_out = gpu_is_short ? 0 : shares_[side].memory.resident;
  return fmt::format("{} {} MiB{} with a context of {} tokens, and {} has {} MiB to spare", subject,
                     ((needed_bytes(side, context) - left_out) >> 20) + 1,
                     gpu_is_short ? "" : " beside its weights", context, machine[side].name,
                     (shares_[side].room - left_out) >> 20);
}

/// A page takes memory on both devices at once. So the spare bytes are as many as neither device
/// would run out of, even if they all went to the pool that costs it the most.
PageBudget PlacementOption::page_budget(int context) const {
  PageBudget pages = {.spare_bytes = std::numeric_limits<std::size_t>::max()};
  for (const int pool : {global_pool, sliding_pool}) {
    const std::size_t page_bytes =
        shares_[split::host].page_bytes[pool] + shares_[split::gpu].page_bytes[pool];
    pages.pools[pool] = {page_bytes, max_pages(pool, context)};
    for (const Side side : split::sides) {
      const DeviceShare& share = shares_[side];
      if (share.page_bytes[pool] == 0) continue;
      const std::size_t left = share.room - needed_bytes(side, context);
      const __uint128_t spare = __uint128_t{left} * page_bytes / share.page_bytes[pool];
      if (spare < pages.spare_bytes) pages.spare_bytes = static_cast<std::size_t>(spare);
    }
  }
  return pages;
}

}  // namespace carat
