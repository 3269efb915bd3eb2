#include "engine/memory/option.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <set>

#include "engine/multimodal/image_data.h"

namespace carat {
namespace {

namespace split = kernels::split;

constexpr std::array pools = {global_pool, sliding_pool};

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
    // The host gathers from a tied table even when the GPU has it for the head.
    if (is_uploaded && tensor.data() == weights.token_embd.data) mapped.lazy.push_back(tensor);
  }
  return mapped;
}

/// An eighth is left to other programs. Mapped weights can be read again from the file, so a model
/// larger than memory still runs, with another eighth for all else.
std::size_t host_room(std::size_t memory, std::size_t weights) {
  return std::max(memory - memory / 8, weights + memory / 8);
}

int page_tokens(const ModelConfig& shape, const LoadOptions& options) {
  const int usual = GraphOptions().page_tokens;
  if (!options.unpaged) return usual;
  const int context = options.context > 0 ? options.context : shape.context;
  const auto tokens = static_cast<int>(std::bit_ceil<unsigned>(std::max(context, usual)));
  for (const LayerShape& layer : shape.layers) {
    // Kernels count a layer's keys and values within a page in an int.
    if (std::int64_t{tokens} * layer.kv_heads * layer.head_size > 1 << 30)
      throw Error(fmt::format("a context of {} tokens is too long for one page", context));
  }
  return tokens;
}

}  // namespace

int whole_rows(const Weights& weights, const LoadOptions& options) {
  const bool may_see = !options.mmproj.empty() || options.find_mmproj;
  return may_see && weights.shape.bidirectional_images() ? ImageData::max_tokens : 0;
}

PlacementOption::PlacementOption(const Weights& weights, const Machine& machine,
                                 OffloadSplit division, Sizes sizes, const LoadOptions& options)
    : weights_(&weights),
      machine_(&machine),
      division_(division),
      sizes_(sizes),
      graph_(lower(weights, {sizes.batch, sizes.num_outputs, options.all_layers, division,
                             whole_rows(weights, options), page_tokens(weights.shape, options),
                             options.on_layer})) {
  const split::Plan plan = split::divide(graph_.program, graph_.sides);
  for (const Side side : split::sides) {
    const split::Part& part = plan.parts[side];
    if (part.empty()) continue;
    const kernels::Footprint footprint = machine[side].footprint(part.program);
    Share& share = shares_[side];
    share.memory = {.resident = footprint.weights, .scratch = footprint.scratch};
    for (const int pool : pools) share.page_bytes[pool] = part.page_bytes(pool);
    share.room = machine[side].bytes;
  }

  mapped_ = sort_weights(weights, plan.parts[split::gpu]);
  Share& host = shares_[split::host];
  host.memory.resident = total_bytes(mapped_.resident);
  host.memory.lazy = total_bytes(mapped_.lazy);
  host.memory.scratch += sizeof(float) * plan.crossing_floats;
  host.room = host_room(machine.host.bytes, host.memory.resident);
}

bool PlacementOption::fits(int context) const {
  return std::ranges::all_of(
      split::sides, [&](Side side) { return needed(side, context) <= shares_[side].room; });
}

std::string PlacementOption::shortage(int context) const {
  const bool gpu_is_short = needed(split::gpu, context) > shares_[split::gpu].room;
  const Side side = gpu_is_short ? split::gpu : split::host;
  const int layers = division_.gpu_layers;
  const std::string subject = !gpu_is_short || layers == weights_->shape.layer_count()
                                  ? "the model needs"
                              : layers == 1 ? "one layer needs"
                                            : fmt::format("{} layers need", layers);
  const std::size_t bytes = needed(side, context);
  // The host's weights are not what is short, since they need not all be in memory at once.
  const std::size_t apart = gpu_is_short ? 0 : shares_[side].memory.resident;
  return fmt::format("{} {} MiB{} with a context of {} tokens, and {} has {} MiB to spare", subject,
                     ((bytes - apart) >> 20) + 1, gpu_is_short ? "" : " beside its weights",
                     context, (*machine_)[side].name, (shares_[side].room - apart) >> 20);
}

Placement PlacementOption::settle(int least, int most) && {
  int context = most;
  while (context > least && !fits(context))
    context = std::max(context - graph_.program.page_tokens, least);

  const ModelConfig& shape = weights_->shape;
  const int layers = division_.gpu_layers;
  const ModelInfo info = {
      .name = shape.published_size().value_or("custom"),
      .layers = shape.layer_count(),
      .context = context,
      .device = layers > 0 ? Device::cuda : Device::cpu,
      .gpu_layers = layers,
      .cpu_expert_layers = shape.experts.count > 0 ? layers - division_.gpu_expert_layers : 0,
      .host_memory = memory(split::host, context),
      .gpu_memory = memory(split::gpu, context),
      .threads = machine_->host.threads};
  const PageGeometry page_geometry = geometry(context);
  const PageBudget page_budget = budget(context);
  return {info, std::move(graph_), page_geometry, page_budget, *machine_, std::move(mapped_)};
}

PageGeometry PlacementOption::geometry(int context) const {
  return {graph_.program.page_tokens, weights_->shape.window, context, sizes_.pins};
}

MemoryPlan PlacementOption::memory(Side side, int context) const {
  MemoryPlan plan = shares_[side].memory;
  for (const int pool : pools)
    plan.cache += shares_[side].page_bytes[pool] *
                  geometry(context).most_pages(pool, graph_.program.max_rows);
  return plan;
}

std::size_t PlacementOption::needed(Side side, int context) const {
  const MemoryPlan plan = memory(side, context);
  return plan.resident + plan.cache + plan.scratch;
}

/// A page takes memory on both devices at once. So there is only as much to spare as neither would
/// run out of if all went to the pool that costs it the most.
PageBudget PlacementOption::budget(int context) const {
  PageBudget budget = {.spare_bytes = std::numeric_limits<std::size_t>::max()};
  for (const int pool : pools) {
    const std::size_t page_bytes =
        shares_[split::host].page_bytes[pool] + shares_[split::gpu].page_bytes[pool];
    budget.pools[pool] = {page_bytes, geometry(context).most_pages(pool, graph_.program.max_rows)};
    for (const Side side : split::sides) {
      const Share& share = shares_[side];
      if (share.page_bytes[pool] == 0) continue;
      const std::size_t left = share.room - needed(side, context);
      const __uint128_t spare = __uint128_t{left} * page_bytes / share.page_bytes[pool];
      if (spare < budget.spare_bytes) budget.spare_bytes = static_cast<std::size_t>(spare);
    }
  }
  return budget;
}

}  // namespace carat
