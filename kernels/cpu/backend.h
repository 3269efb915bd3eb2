#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/kernels.h"

namespace carat::kernels::cpu {

struct InstructionSet {
  std::string name;
  const Kernels* kernels;
};

/// Returns the sets that this build has and this processor runs, fastest first.
std::vector<InstructionSet> supported_sets();

struct Options {
  std::string isa = "auto";    ///< "auto" or one of instruction_sets()
  int threads = 0;             ///< 0 chooses from the topology, affinity and cgroup limit
  OnOpTimed on_op_timed = {};  ///< if set, the backend times each op
};

/// The batch size at which prefill is fastest without needless scratch memory.
inline constexpr int preferred_rows = 512;

/// The instruction sets that this build has and this processor runs, fastest first.
std::vector<std::string> instruction_sets();

/// These resolve the options, and throw Error for what this machine cannot do.
InstructionSet choose_set(const Options& options);
int choose_threads(const Options& options);

Footprint footprint(const Program& program, const Options& options);

/// Throws Error if the instruction set is unknown or the processor lacks it.
std::unique_ptr<Backend> make_backend(const Program& program, const Options& options);

}  // namespace carat::kernels::cpu
