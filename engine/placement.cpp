#include "engine/placement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cuda/backend.h"
#include "engine/host_memory.h"
#include "kernels/cpu/backend.h"

namespace carat {
namespace {

constexpr int max_batch = 16384;
constexpr int max_threads = 1024;

// A row of logits takes 1 MiB, and products have long reached their full speed at this many rows.
constexpr int most_wanted = 64;

// Below either of these a device is of too little use to be worth squeezing into.
constexpr int least_batch = 32;
constexpr int least_context = 4096;

// Whoever sets a budget cares for memory first, so the batch yields until this much context fits.
constexpr int context_under_budget = 32768;

// Pages are committed in slabs, and every allocation is rounded up.
constexpr std::size_t gpu_rounding = std::size_t{12} << 20;
// Unless the user has done the sums, also leave some to the driver and to other programs.
constexpr std::size_t gpu_headroom = std::size_t{256} << 20;

std::size_t total_bytes(const std::vector<std::span<const std::byte>>& ranges) {
  std::size_t bytes = 0;
  for (const auto& range : ranges) bytes += range.size();
  return bytes;
}

std::size_t less_or_zero(std::size_t bytes, std::size_t less) {
  return bytes - std::min(bytes, less);
}

void check_option(std::string_view name, int value, int max) {
  if (value < 0 || value > max)
    throw Error(
        fmt::format("{}: expected 1 to {}, or 0 for the default, found {}", name, max, value));
}

void check_choice(std::string_view name, const std::string& value,
                  const std::vector<std::string>& choices) {
  if (value != "auto" && std::ranges::find(choices, value) == choices.end()) {
    throw Error(fmt::format("{}: expected auto or one that this machine runs ({}), found '{}'",
                            name, fmt::join(choices, ", "), value));
  }
}

Hardware cpu_hardware(const Weights& weights, const LoadOptions& options) {
  check_choice("isa", options.isa, kernels::cpu::instruction_sets());
  const std::size_t memory = host_memory_bytes();
  const std::size_t resident = total_bytes(weights.resident);
  // Mapped weights can be read again from the file, so a model larger than memory still runs.
  const std::size_t spare = std::max(less_or_zero(memory - memory / 8, resident), memory / 8);
  return {
      Device::cpu, "this machine", resident + spare, kernels::cpu::preferred_rows,
      [resident, cpu = kernels::cpu::Options{options.isa, options.threads}](const auto& program) {
        return kernels::Footprint{resident, kernels::cpu::footprint(program, cpu).scratch};
      }};
}

Hardware gpu_hardware(const LoadOptions& options) {
  const cuda::Gpu gpu = cuda::find_gpu();
  check_choice("gpu_isa", options.gpu_isa, gpu.instruction_sets);
  const std::size_t bytes = options.vram > 0
                                ? less_or_zero(std::min(gpu.free_bytes, options.vram), gpu_rounding)
                                : less_or_zero(gpu.free_bytes, gpu_headroom);
  return {Device::cuda, options.vram > 0 ? "the budget for " + gpu.name : gpu.name, bytes,
          cuda::preferred_rows, [cuda = cuda::Options{options.gpu_isa}](const auto& program) {
            return cuda::footprint(program, cuda);
          }};
}

/// The sizes that trade memory for speed.
struct Sizes {
  int batch = 0;
  int wanted = 0;
  int pins = PageGeometry().pins;
};

/// From the fastest to the smallest.
std::vector<Sizes> sizes_to_try(const LoadOptions& options, const Hardware& hardware) {
  int batch = options.batch > 0 ? options.batch : hardware.preferred_batch;
  std::vector<Sizes> list = {{batch, std::min(batch, most_wanted)}};
  do {
    const int wanted = std::clamp(batch / 16, kernels::max_exact_rows, most_wanted);
    list.push_back({batch, std::min(batch, wanted)});
    batch /= 2;
  } while (options.batch == 0 && batch >= least_batch);
  while (list.back().pins > 0)
    list.push_back({list.back().batch, list.back().wanted, list.back().pins - 1});
  return list;
}

/// The memory that follows from a choice of sizes.
struct Candidate {
  Candidate(const Weights& weights, const Sizes& sizes, bool all_layers, const Hardware& hardware)
      : graph(lower(weights, {sizes.batch, sizes.wanted, all_layers})),
        footprint(hardware.footprint(graph.program)),
        pins(sizes.pins) {}

  PageGeometry geometry(int context) const {
    return {graph.program.page_tokens, graph.program.pools[sliding_pool].window, context, pins};
  }

  PageBudget budget(int context) const {
    PageBudget budget;
    for (const int pool : {global_pool, sliding_pool}) {
      budget.pools[pool] = {graph.program.page_bytes(pool),
                            geometry(context).most_pages(pool, graph.program.max_rows)};
    }
    return budget;
  }

  std::size_t bytes(int context) const {
    return footprint.weights + footprint.scratch + budget(context).promised_bytes();
  }

  Graph graph;
  kernels::Footprint footprint;
  int pins;
};

/// The batch shrinks to make room for the `desired` context; pins go only for the `least`.
Candidate choose(const Weights& weights, const LoadOptions& options, const Hardware& hardware,
                 int desired, int least) {
  const std::vector<Sizes> list = sizes_to_try(options, hardware);
  std::size_t needed = 0;
  for (const Sizes& sizes : list) {
    Candidate candidate(weights, sizes, options.all_layers, hardware);
    needed = candidate.bytes(sizes.batch > list.back().batch ? desired : least);
    if (needed <= hardware.bytes) return candidate;
  }
  throw Error(
      fmt::format("the model needs {} MiB with a context of {} tokens, and {} has {} MiB to spare",
                  (needed >> 20) + 1, least, hardware.name, hardware.bytes >> 20));
}

}  // namespace

Placement fit(const Weights& weights, const LoadOptions& options, const Hardware& hardware) {
  const Hyperparameters& shape = weights.shape;
  const int most = options.context > 0 ? options.context : shape.context;
  const int least = options.context > 0 ? options.context : std::min(most, least_context);
  const bool has_budget = options.vram > 0 && hardware.device == Device::cuda;
  const int desired = has_budget ? std::clamp(context_under_budget, least, most) : least;
  Candidate chosen = choose(weights, options, hardware, desired, least);

  int context = most;
  while (chosen.bytes(context) > hardware.bytes)
    context = std::max(context - chosen.graph.program.page_tokens, least);

  const PageGeometry geometry = chosen.geometry(context);
  PageBudget budget = chosen.budget(context);
  budget.spare_bytes = hardware.bytes - chosen.bytes(context);
  const MemoryPlan memory = {.resident = chosen.footprint.weights,
                             .lazy = total_bytes(weights.lazy),
                             .cache = budget.promised_bytes(),
                             .scratch = chosen.footprint.scratch};
  return {{shape.size_name(), shape.layer_count(), context, hardware.device, memory},
          std::move(chosen.graph),
          geometry,
          budget};
}

void place(const Weights& weights, const LoadOptions& options,
           const std::function<void(Placement)>& use) {
  check_option("context", options.context, weights.shape.context);
  check_option("batch", options.batch, max_batch);
  check_option("threads", options.threads, max_threads);

  if (options.device != Device::cpu) {
    try {
      return use(fit(weights, options, gpu_hardware(options)));
    } catch (const Error& error) {
      if (options.device == Device::cuda)
        throw Error(fmt::format("cannot use the GPU: {}", error.what()));
      if (options.on_notice) options.on_notice(fmt::format("using the CPU: {}", error.what()));
    }
  }
  use(fit(weights, options, cpu_hardware(weights, options)));
}

}  // namespace carat
