#pragma once

#include <string>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace carat::kernels::cpu {

struct InstructionSet {
  std::string name;
  const Kernels* kernels;
};

/// Those that this build has and this processor runs, fastest first.
std::vector<InstructionSet> supported_sets();

}  // namespace carat::kernels::cpu
