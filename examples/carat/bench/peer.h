// Another engine's llama-bench: llama.cpp's or ik_llama.cpp's.
#pragma once

#include <filesystem>
#include <span>

#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/measure.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

class Peer {
 public:
  /// The peer is to run `file` as carat does: `plan` is from attest_plan.
  Peer(PeerChoice choice, const std::filesystem::path& file, const Report& plan, int batch);

  bool has_gpu() const;

  /// Times each workload once, after the peer's warm-up. Returns "rates", "engine" and "memory".
  Report measure(std::span<const Workload> workloads) const;

 private:
  using Words = std::vector<std::string>;

  Words test_flags(std::span<const Workload> workloads, bool prompts) const;
  /// Returns the peer's "tests", "memory" and "warnings".
  Report call(const Words& tests) const;

  PeerChoice choice_;
  bool on_gpu_;
  bool takes_depth_;
  Words command_;
};

}  // namespace carat::cli
