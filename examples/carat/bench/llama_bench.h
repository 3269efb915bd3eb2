// Runs a peer: the llama-bench program of llama.cpp or ik_llama.cpp.
#pragma once

#include <filesystem>
#include <span>

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/table.h"
#include "examples/carat/bench/workload.h"

namespace carat::cli {

class LlamaBench {
 public:
  /// The peer will run `file` with carat's threads and offloading; `plan` is from plan_provenance.
  LlamaBench(PeerChoice choice, const std::filesystem::path& file, const Report& plan, int batch);

  bool has_gpu() const;

  /// Times each workload once, after the peer's warm-up. Returns "rates", "engine" and "memory".
  Report measure(std::span<const Workload> workloads) const;

 private:
  using Arguments = std::vector<std::string>;

  Arguments test_flags(std::span<const Workload> workloads, bool prompts) const;
  /// Returns the peer's "tests", "memory" and "warnings".
  Report call(const Arguments& tests) const;

  PeerChoice choice_;
  bool on_gpu_;
  bool takes_depth_;
  Arguments command_;
};

}  // namespace carat::cli
