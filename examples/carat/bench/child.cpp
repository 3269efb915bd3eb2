#include "examples/carat/bench/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "carat/error.h"
#include "examples/carat/bench/system.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

std::atomic<bool> told_to_end = false;

void note_end(int /*signal*/) { told_to_end = true; }

[[noreturn]] void fail_to(std::string_view action) {
  throw Error(fmt::format("cannot {}: {}", action, std::strerror(errno)));
}

/// Collects what a child writes.
class Capture {
 public:
  Capture() : file_(std::tmpfile()) {
    if (!file_) fail_to("make a temporary file");
  }

  void take_over(int descriptor) const { dup2(fileno(file_.get()), descriptor); }

  std::string text() const {
    std::rewind(file_.get());
    return read_all(file_.get(), "a child's output");
  }

 private:
  File file_;
};

/// Returns how the child ended, which is empty if all went well. `body` gives its exit code.
std::string fork_and_watch(const std::function<int()>& body, MemoryPeaks& peaks) {
  const pid_t child = fork();
  if (child < 0) fail_to("start a process");
  if (child == 0) {
    try {
      _exit(body());
    } catch (...) {
      _exit(1);  // the destructors further up are the parent's to run
    }
  }
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(child, &status, WNOHANG)) != child;) {
    if (ended < 0) fail_to("wait for a process");
    if (told_to_end) kill(child, SIGKILL);
    peaks.observe(child);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (told_to_end) throw Error("interrupted");
  if (WIFSIGNALED(status)) return fmt::format("was ended by signal {}", WTERMSIG(status));
  return status == 0 ? "" : fmt::format("exited with {}", WEXITSTATUS(status));
}

Report memory_of(const MemoryPeaks& peaks) {
  return {{"resident", or_null(peaks.resident)},
          {"anonymous", or_null(peaks.anonymous)},
          {"mapped", or_null(peaks.mapped)},
          {"device", nullptr}};
}

std::string last_words(std::string text) {
  constexpr std::size_t most = 400;
  text.erase(text.find_last_not_of(" \n") + 1);
  if (text.size() > most) text.replace(0, text.size() - most, "...");
  std::ranges::replace(text, '\n', ' ');
  return text.empty() ? "" : ": " + text;
}

}  // namespace

EndChildrenOnSignal::EndChildrenOnSignal() {
  struct sigaction action = {};
  action.sa_handler = note_end;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < signals.size(); ++i) {
    sigaction(signals[i], nullptr, &previous_[i]);
    if (previous_[i].sa_handler != SIG_IGN) sigaction(signals[i], &action, nullptr);
  }
}

EndChildrenOnSignal::~EndChildrenOnSignal() {
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &previous_[i], nullptr);
}

Report in_child(const std::function<Report()>& work) {
  const Capture output;
  const auto body = [&] {
    Report result;
    try {
      result = work();
    } catch (const std::bad_alloc&) {
      result["error"] = "out of memory";
    } catch (const std::exception& error) {
      result["error"] = error.what();
    }
    output.take_over(STDOUT_FILENO);
    write(stdout, json_text(result));
    return 0;
  };
  MemoryPeaks peaks;
  if (const std::string end = fork_and_watch(body, peaks); !end.empty())
    throw Error("the process that measures " + end);
  Report result = Report::parse(output.text());
  if (result.contains("error")) throw Error(result["error"].get<std::string>());
  merge_peaks(result["memory"], memory_of(peaks));
  return result;
}

Report own_memory() {
  MemoryPeaks peaks;
  peaks.observe(getpid());
  return memory_of(peaks);
}

void merge_peaks(Report& peaks, const Report& memory) {
  // Null, for unknown, is less than any number.
  for (const auto& peak : memory.items())
    peaks[peak.key()] = std::max(peaks[peak.key()], peak.value());
}

ProgramOutput run_program(std::vector<std::string> arguments, bool hide_gpus) {
  const Capture output;
  const Capture complaints;
  const auto body = [&] {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    output.take_over(STDOUT_FILENO);
    complaints.take_over(STDERR_FILENO);
    if (hide_gpus) setenv("CUDA_VISIBLE_DEVICES", "", 1);
    std::vector<char*> words(arguments.size() + 1);
    std::ranges::transform(arguments, words.begin(), [](std::string& word) { return word.data(); });
    execvp(words.front(), words.data());
    write(stderr, std::strerror(errno));
    return 127;
  };
  MemoryPeaks peaks;
  if (const std::string end = fork_and_watch(body, peaks); !end.empty())
    throw Error(fmt::format("{} {}{}", arguments.front(), end, last_words(complaints.text())));
  return {output.text(), complaints.text(), memory_of(peaks)};
}

}  // namespace carat::cli
