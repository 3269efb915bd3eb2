// Runs the suites that every backend must pass on each family of GPU kernels that the card has.
#include <cstdio>
#include <cstdlib>

#include "carat/error.h"
#include "cuda/backend.h"
#include "cuda/workspace.h"
#include "kernels/device.h"
#include "tests/engine/targets.h"
#include "tests/kernels/targets.h"

namespace carat {
namespace {

/// Ends the program as skipped if there is no GPU.
std::vector<std::string> families() {
  try {
    return kernels::open_gpu().instruction_sets;
  } catch (const Error& error) {
    std::printf("skipped: %s\n", error.what());
    std::exit(77);
  }
}

kernels::Rounding rounding_of(cuda::Form form) {
  using kernels::Rounding;
  if (form == cuda::Form::f32) return Rounding::none;
  return form == cuda::Form::bf16 ? Rounding::bf16 : Rounding::int8_blocks;
}

kernels::test::Target target_for(const std::string& name, const cuda::Hardware& hardware) {
  const auto make = [hardware](const kernels::Program& program) {
    return cuda::make_backend(program, hardware, {});
  };
  const auto rounding = [hardware](kernels::Format format, int rows) {
    return rounding_of(cuda::operand_form({nullptr, 0, 0, format}, rows, hardware, true));
  };
  const auto expert_rounding = [hardware](const kernels::MoE& experts, kernels::Format format,
                                          int rows) {
    return rounding_of(cuda::expert_operand_form(experts, format, rows, hardware));
  };
  return {name, make, rounding, true, expert_rounding};
}

}  // namespace

std::vector<kernels::test::Target> kernels::test::targets() {
  std::vector<Target> all;
  for (const std::string& family : families()) {
    cuda::Hardware hardware = cuda::find_hardware({family});
    all.push_back(target_for(family, hardware));
    if (hardware.has_wgmma) {
      hardware.least_wgmma_work = 0;
      all.push_back(target_for(family + " with wgmma even for small shapes", hardware));
    }
    if (hardware.family == cuda::Family::persistent) continue;
    if (hardware.has_bf16) {
      cuda::Hardware data_centre = hardware;
      data_centre.has_fast_bf16 = true;
      all.push_back(target_for(family + " with cuBLAS, as on an A100", data_centre));
    }
    // The tests' small shapes fill only a tiny card, and so reach its kernels for prefill.
    hardware.multiprocessors = 1;
    hardware.launch_work = 30e6;  // so that some tasks take several launches
    all.push_back(target_for(family + " on one multiprocessor", hardware));
  }
  return all;
}

std::vector<LoadOptions> test::targets() {
  std::vector<LoadOptions> all;
  for (const std::string& family : families()) {
    all.push_back({.device = Device::cuda, .gpu_isa = family});
  }
  return all;
}

}  // namespace carat
