#include "engine/memory/machine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cuda/backend.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/system.h"

namespace carat {
namespace {

// Pages are committed in slabs, and every allocation is rounded up.
constexpr std::size_t gpu_rounding = std::size_t{12} << 20;
// Unless the user has done the sums, also leave some to the driver and to other programs.
constexpr std::size_t gpu_headroom = std::size_t{256} << 20;

void check_choice(std::string_view name, const std::string& value,
                  const std::vector<std::string>& choices) {
  if (value != "auto" && std::ranges::find(choices, value) == choices.end()) {
    throw Error(fmt::format("{}: expected auto or one that this machine runs ({}), found '{}'",
                            name, fmt::join(choices, ", "), value));
  }
}

}  // namespace

Hardware host_hardware(const LoadOptions& options) {
  check_choice("isa", options.isa, kernels::cpu::instruction_sets());
  const kernels::cpu::Options cpu = {options.isa, options.threads};
  return {"this machine",
          kernels::cpu::memory_bytes(),
          kernels::cpu::preferred_rows,
          [cpu](const auto& program) { return kernels::cpu::footprint(program, cpu); },
          [cpu](const auto& program) { return kernels::cpu::make_backend(program, cpu); },
          kernels::cpu::choose_threads(cpu)};
}

Hardware gpu_hardware(const LoadOptions& options) {
  const cuda::Gpu gpu = cuda::find_gpu();
  check_choice("gpu_isa", options.gpu_isa, gpu.instruction_sets);
  const bool has_budget = options.vram > 0;
  const std::size_t bytes = has_budget ? std::min(gpu.free_bytes, options.vram) : gpu.free_bytes;
  const std::size_t kept = std::min(bytes, has_budget ? gpu_rounding : gpu_headroom);
  const cuda::Options cuda = {options.gpu_isa};
  return {has_budget ? "the budget for " + gpu.name : gpu.name, bytes - kept, cuda::preferred_rows,
          [cuda](const auto& program) { return cuda::footprint(program, cuda); },
          [cuda](const auto& program) { return cuda::make_backend(program, cuda); }};
}

}  // namespace carat
