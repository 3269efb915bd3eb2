#include "cuda/hardware.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "carat/error.h"
#include "cuda/encoder/backend.h"
#include "cuda/launch.h"
#include "cuda/runtime.h"
#include "kernels/device.h"

namespace carat::cuda {
namespace {

constexpr std::array<std::string_view, 3> family_names = {"dp4a", "mma", "resident"};
constexpr int turing_shared_bytes = 64 << 10;
constexpr int ampere_shared_bytes = 99 << 10;

cudaDeviceProp first_device() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw Error("no NVIDIA driver is installed");
  }
  if (driver / 1000 < CUDART_VERSION / 1000) {
    throw Error(fmt::format("the NVIDIA driver supports CUDA {}, and this build needs CUDA {}",
                            driver / 1000, CUDART_VERSION / 1000));
  }
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, 0), "looking for a GPU");
  return device;
}

int capability_of(const cudaDeviceProp& device) { return 10 * device.major + device.minor; }

/// The A100, H100 and B200 and their kin, as against the GeForce cards and those that share their
/// chips. They have twice the shared memory.
bool is_data_centre(int capability) {
  return capability == 80 || (capability >= 90 && capability < 110);
}

/// Returns the families that the card runs, the fastest first. A build for older cards alone still
/// runs on a newer one, without the persistent kernel.
std::vector<Family> families_of(const cudaDeviceProp& device) {
  const Family best = best_family(device.name, capability_of(device));
  const bool has_persistent = prepare_persistent(static_cast<int>(device.sharedMemPerBlockOptin));
  std::vector<Family> families = {Family::dp4a};
  if (best != Family::dp4a) families.insert(families.begin(), Family::mma);
  if (has_persistent)
    families.insert(best == Family::persistent ? families.begin() : families.end(),
                    Family::persistent);
  return families;
}

std::vector<std::string> names_of(const std::vector<Family>& families) {
  std::vector<std::string> names(families.size());
  std::ranges::transform(families, names.begin(), family_name);
  return names;
}

}  // namespace

std::string_view family_name(Family family) { return family_names[static_cast<int>(family)]; }

Family best_family(std::string_view name, int capability) {
  if (capability < 75) {
    throw Error(fmt::format("the {} has compute capability {}.{}, and carat needs 7.5 or more",
                            name, capability / 10, capability % 10));
  }
  // The persistent kernel needs room for its list of tasks beside the L1 cache.
  if (capability >= 90 && is_data_centre(capability)) return Family::persistent;
  // Only the name tells a Turing with tensor cores from one that emulates them slowly.
  const bool has_tensor_cores =
      capability > 75 || name.find("RTX") != std::string_view::npos || name.ends_with(" T4");
  return has_tensor_cores ? Family::mma : Family::dp4a;
}

Hardware find_hardware(const Options& options) {
  const cudaDeviceProp device = first_device();
  const std::vector<Family> families = families_of(device);
  Hardware hardware{
      .name = device.name,
      .family = families.front(),
      .multiprocessors = device.multiProcessorCount,
      .shared_bytes = static_cast<int>(device.sharedMemPerBlockOptin),
      .l2_bytes = device.l2CacheSize,
      .has_bf16 = device.major >= 8,
      .has_fast_bf16 = is_data_centre(capability_of(device)),
      .has_wgmma = capability_of(device) == 90 && families.front() == Family::persistent};
  if (options.isa == "auto" || options.isa == family_name(hardware.family)) return hardware;

  const auto chosen = std::ranges::find(families, options.isa, family_name);
  if (chosen == families.end()) {
    throw Error(fmt::format("the {} does not run those GPU kernels; it runs: {}", hardware.name,
                            fmt::join(names_of(families), ", ")));
  }
  hardware.family = *chosen;
  hardware.has_fast_bf16 = hardware.has_wgmma = false;
  hardware.has_bf16 = hardware.has_bf16 && hardware.tensor_cores();
  hardware.shared_bytes = std::min(
      hardware.shared_bytes, hardware.tensor_cores() ? ampere_shared_bytes : turing_shared_bytes);
  return hardware;
}

}  // namespace carat::cuda

namespace carat::kernels {

ComputeDevice open_gpu(const GpuOptions& options) {
  const cudaDeviceProp device = cuda::first_device();
  if (options.on_notice && device.major > cuda::newest_built_capability() / 10) {
    options.on_notice(fmt::format(
        "this build has no machine code for the {}, so the driver compiles the kernels; the first "
        "time, that takes minutes",
        device.name));
  }
  // A card with 100 multiprocessors or more needs larger batches to fill them evenly, and has the
  // memory for them.
  const bool is_large = device.multiProcessorCount >= 100;
  ComputeDevice gpu = {
      .name = device.name,
      .preferred_batch = is_large ? 4096 : 2048,
      .preferred_outputs = is_large ? 256 : 64,
      .footprint =
          [options](const auto& program) {
            return cuda::footprint(program, cuda::find_hardware(options));
          },
      .make_backend =
          [options](const auto& program) { return cuda::make_backend(program, options); },
      .encoder_footprint = [](const auto& program) { return cuda::footprint(program); },
      .make_encoder =
          [options](const auto& program) { return cuda::make_backend(program, options); },
      .instruction_sets = cuda::names_of(cuda::families_of(device))};
  std::size_t total = 0;
  cuda::check(cudaMemGetInfo(&gpu.bytes, &total), "asking for the GPU's free memory");
  return gpu;
}

}  // namespace carat::kernels
