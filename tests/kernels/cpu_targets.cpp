#include "kernels/cpu/backend.h"
#include "tests/kernels/targets.h"

namespace carat::kernels::test {

std::vector<Target> targets() {
  std::vector<Target> all;
  for (const std::string& isa : cpu::instruction_sets()) {
    const auto make = [isa](const Program& program) {
      return cpu::make_backend(program, {isa, 2});
    };
    const auto rounding = [](Format format, int /*rows*/) {
      return format_info(format).quantised() ? Rounding::int8_blocks : Rounding::none;
    };
    all.push_back({isa, make, rounding});
  }
  return all;
}

}  // namespace carat::kernels::test
