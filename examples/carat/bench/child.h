// Work in processes of its own, so that each has its own peaks of memory and its own libraries.
// They are forked, so the caller must not have used a model or the GPU itself.
#pragma once

#include <array>
#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "examples/carat/bench/table.h"

namespace carat::cli {

/// While it lives, a signal to end the program kills the child and becomes an Error where that is
/// waited for, so that destructors run.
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

/// Returns the object that `work` does, with the peaks in its "memory". Throws what it throws, as
/// an Error.
Report in_child(const std::function<Report()>& work);

/// A "memory" as of now, with which `work` can add a moment that the parent might miss.
Report own_memory();

/// Raises each of `peaks` to what is in `memory`.
void merge_peaks(Report& peaks, const Report& memory);

struct ProgramOutput {
  std::string text;
  std::string complaints;
  Report memory;
};

/// Runs a program without a shell. If it fails, the Error quotes the end of its complaints.
ProgramOutput run_program(std::vector<std::string> arguments, bool hide_gpus);

}  // namespace carat::cli
