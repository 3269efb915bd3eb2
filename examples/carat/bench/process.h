// What the benchmarks need from the operating system. Measurements run in child processes, so that
// each has its own peak memory and loaded libraries. The children are forked, so the caller must
// not have used a model or the GPU itself.
#pragma once

#include <array>
#include <csignal>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "examples/carat/bench/table.h"

namespace carat::cli {

/// While this exists, a signal to end the program kills the current child instead, and the function
/// that waits for the child throws an Error. Destructors therefore run.
class EndChildrenOnSignal {
 public:
  EndChildrenOnSignal();
  EndChildrenOnSignal(const EndChildrenOnSignal&) = delete;
  EndChildrenOnSignal& operator=(const EndChildrenOnSignal&) = delete;
  ~EndChildrenOnSignal();

 private:
  static constexpr std::array signals = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

  std::array<struct sigaction, signals.size()> previous_ = {};
};

/// Runs `work` in a child and returns its JSON object, with the child's peak memory under "memory".
/// An exception in the child is thrown again here as an Error.
Report in_child(const std::function<Report()>& work);

/// This process's memory now. `work` can return it as "memory", in case the parent misses the peak.
Report own_memory();

/// Raises each figure in `peaks` to at least the same figure in `memory`.
void merge_peaks(Report& peaks, const Report& memory);

struct ProgramOutput {
  std::string text;
  std::string errors;
  Report memory;
};

/// Runs a program without a shell. If it fails, the Error quotes the end of its stderr.
ProgramOutput run_program(std::vector<std::string> arguments, bool hide_gpus);

/// The NVIDIA libraries that this process has loaded, or nullopt where the system does not tell.
std::optional<std::vector<std::string>> loaded_gpu_libraries();

/// Free GPU memory by the driver's count. It never starts CUDA, so it returns nullopt unless this
/// thread has used the GPU.
std::optional<std::size_t> free_gpu_bytes();

/// Returns 0 where the system does not tell.
std::size_t last_level_cache_bytes();

/// Creates a private folder whose path is `stem` followed by random letters.
std::filesystem::path make_unique_folder(const std::filesystem::path& stem);

}  // namespace carat::cli
