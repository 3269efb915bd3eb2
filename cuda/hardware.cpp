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
constexpr int preferred_batch = 2048;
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

/// A build for older cards alone still runs on a newer one, without the persistent kernel.
Family best_built_family(const cudaDeviceProp& device) {
  const Family best = best_family(device.name, 10 * device.major + device.minor);
  const bool has_persistent = prepare_persistent(static_cast<int>(device.sharedMemPerBlockOptin));
  return best == Family::persistent && !has_persistent ? Family::mma : best;
}

std::vector<std::string> names_down_from(Family family) {
  return {family_names.rend() - static_cast<int>(family) - 1, family_names.rend()};
}

}  // namespace

std::string_view family_name(Family family) { return family_names[static_cast<int>(family)]; }

Family best_family(std::string_view name, int capability) {
  if (capability < 75) {
    throw Error(fmt::format("the {} has compute capability {}.{}, and carat needs 7.5 or more",
                            name, capability / 10, capability % 10));
  }
  if (capability >= 90) return Family::persistent;
  // Only the name tells a Turing with tensor cores from one that emulates them slowly.
  const bool has_tensor_cores =
      capability > 75 || name.find("RTX") != std::string_view::npos || name.ends_with(" T4");
  return has_tensor_cores ? Family::mma : Family::dp4a;
}

Hardware find_hardware(const Options& options) {
  const cudaDeviceProp device = first_device();
  const Family best = best_built_family(device);
  Hardware hardware{.name = device.name,
                    .family = best,
                    .multiprocessors = device.multiProcessorCount,
                    .shared_bytes = static_cast<int>(device.sharedMemPerBlockOptin),
                    .l2_bytes = device.l2CacheSize,
                    .has_bf16 = device.major >= 8};
  if (options.isa == "auto" || options.isa == family_name(best)) return hardware;

  const auto* const chosen = std::ranges::find(family_names, options.isa);
  if (chosen - family_names.begin() > static_cast<int>(best)) {
    throw Error(fmt::format("the {} does not run those GPU kernels; it runs: {}", hardware.name,
                            fmt::join(names_down_from(best), ", ")));
  }
  hardware.family = static_cast<Family>(chosen - family_names.begin());
  hardware.has_bf16 = hardware.has_bf16 && hardware.tensor_cores();
  hardware.shared_bytes = std::min(
      hardware.shared_bytes, hardware.tensor_cores() ? ampere_shared_bytes : turing_shared_bytes);
  return hardware;
}

}  // namespace carat::cuda

namespace carat::kernels {

ComputeDevice open_gpu(const std::string& isa) {
  const cudaDeviceProp device = cuda::first_device();
  const cuda::Options options = {isa};
  ComputeDevice gpu = {
      .name = device.name,
      .preferred_batch = cuda::preferred_batch,
      .footprint = [options](const auto& program) { return cuda::footprint(program, options); },
      .make_backend =
          [options](const auto& program) { return cuda::make_backend(program, options); },
      .encoder_footprint = [](const auto& program) { return cuda::footprint(program); },
      .make_encoder = [](const auto& program) { return cuda::make_backend(program); },
      .instruction_sets = cuda::names_down_from(cuda::best_built_family(device))};
  std::size_t total = 0;
  cuda::check(cudaMemGetInfo(&gpu.bytes, &total), "asking for the GPU's free memory");
  return gpu;
}

}  // namespace carat::kernels
