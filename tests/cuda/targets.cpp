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
    return cuda::make_backend(program, hardware, cuda::Options{}.threads);
  };
  const auto rounding = [hardware](kernels::Format format, int rows) {
    return rounding_of(cuda::operand_form(format, rows, hardware, true));
  };
  return {name, make, rounding, true};
}

}  // namespace

std::vector<kernels::test::Target> kernels::test::targets() {
  std::vector<Target> all;
  for (const std::string& family : families()) {
    cuda::Hardware hardware = cuda::find_hardware({family});
    all.push_back(target_for(family, hardware));
    if (hardware.family == cuda::Family::persistent) continue;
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
