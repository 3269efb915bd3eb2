#include "kernels/cpu/backend.h"
#include "tests/engine/targets.h"

namespace carat::test {

std::vector<LoadOptions> targets() {
  std::vector<LoadOptions> all;
  for (const std::string& isa : kernels::cpu::instruction_sets())
    all.push_back({.device = Device::cpu, .threads = 1, .isa = isa});
  return all;
}

}  // namespace carat::test
