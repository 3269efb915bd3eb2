#include "examples/carat/bench/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __linux__
#include <link.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <thread>

#include "carat/error.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

std::atomic<bool> interrupted_by_signal = false;

void note_signal(int /*signal*/) { interrupted_by_signal = true; }

[[noreturn]] void fail_to(std::string_view action) {
  throw Error(fmt::format("cannot {}: {}", action, std::strerror(errno)));
}

/// The most bytes that a process was seen to have in memory; unknown on a system without /proc.
struct MemoryPeaks {
  std::optional<std::size_t> resident;
  std::optional<std::size_t> anonymous;
  std::optional<std::size_t> mapped;  ///< pages of files, which the system can take back

  void observe(pid_t process) {
    std::map<std::string, std::size_t> bytes;
    std::ifstream status(fmt::format("/proc/{}/status", process));
    for (std::string line; std::getline(status, line);) {
      std::string key;
      std::size_t kibibytes = 0;
      if (std::istringstream(line) >> key >> kibibytes) bytes[key] = kibibytes << 10;
    }
    const auto raise = [&](std::optional<std::size_t>& peak, const char* key,
                           std::size_t more = 0) {
      if (bytes.contains(key)) peak = std::max(peak.value_or(0), bytes[key] + more);
    };
    raise(resident, "VmRSS:");
    raise(resident, "VmHWM:");
    raise(anonymous, "RssAnon:");
    raise(mapped, "RssFile:", bytes["RssShmem:"]);  // a file may lie in a tmpfs
  }
};

/// Collects what a child writes.
class OutputCapture {
 public:
  OutputCapture() : file_(std::tmpfile()) {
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

/// Runs `body`, which returns an exit code, in a child. Returns how it failed, or an empty string.
std::string fork_and_watch(const std::function<int()>& body, MemoryPeaks& peaks) {
  const pid_t child = fork();
  if (child < 0) fail_to("start a process");
  if (child == 0) {
    try {
      _exit(body());
    } catch (...) {
      _exit(1);  // unwinding further would run the parent's destructors
    }
  }
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(child, &status, WNOHANG)) != child;) {
    if (ended < 0) fail_to("wait for a process");
    if (interrupted_by_signal) kill(child, SIGKILL);
    peaks.observe(child);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (interrupted_by_signal) throw Error("interrupted");
  if (WIFSIGNALED(status)) return fmt::format("was ended by signal {}", WTERMSIG(status));
  return status == 0 ? "" : fmt::format("exited with {}", WEXITSTATUS(status));
}

Report memory_of(const MemoryPeaks& peaks) {
  return {{"resident", or_null(peaks.resident)},
          {"anonymous", or_null(peaks.anonymous)},
          {"mapped", or_null(peaks.mapped)},
          {"device", nullptr}};
}

std::string error_tail(std::string text) {
  constexpr std::size_t most = 400;
  text.erase(text.find_last_not_of(" \n") + 1);
  if (text.size() > most) text.replace(0, text.size() - most, "...");
  std::ranges::replace(text, '\n', ' ');
  return text.empty() ? "" : ": " + text;
}

}  // namespace

EndChildrenOnSignal::EndChildrenOnSignal() {
  struct sigaction action = {};
  action.sa_handler = note_signal;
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
  const OutputCapture output;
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
  const OutputCapture output;
  const OutputCapture errors;
  const auto body = [&] {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    output.take_over(STDOUT_FILENO);
    errors.take_over(STDERR_FILENO);
    if (hide_gpus) setenv("CUDA_VISIBLE_DEVICES", "", 1);
    std::vector<char*> words(arguments.size() + 1);
    std::ranges::transform(arguments, words.begin(), [](std::string& word) { return word.data(); });
    execvp(words.front(), words.data());
    write(stderr, std::strerror(errno));
    return 127;
  };
  MemoryPeaks peaks;
  if (const std::string end = fork_and_watch(body, peaks); !end.empty())
    throw Error(fmt::format("{} {}{}", arguments.front(), end, error_tail(errors.text())));
  return {output.text(), errors.text(), memory_of(peaks)};
}

std::optional<std::vector<std::string>> loaded_gpu_libraries() {
#ifdef __linux__
  std::set<std::string> names;
  const auto add = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    std::error_code no_file;  // following links finds the name with the whole version number
    const std::string name = std::filesystem::canonical(library->dlpi_name, no_file).filename();
    for (const char* start : {"libcuda", "libcublas", "libnvidia", "libnvrtc"}) {
      if (name.starts_with(start)) static_cast<std::set<std::string>*>(found)->insert(name);
    }
    return 0;
  };
  dl_iterate_phdr(add, &names);
  return std::vector(names.begin(), names.end());
#else
  return {};
#endif
}

std::optional<std::size_t> free_gpu_bytes() {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return {};
  using MemGetInfo = int (*)(std::size_t*, std::size_t*);
  const auto ask = reinterpret_cast<MemGetInfo>(dlsym(driver, "cuMemGetInfo_v2"));
  std::size_t free = 0;
  std::size_t total = 0;
  const bool answered = ask != nullptr && ask(&free, &total) == 0;
  dlclose(driver);
  return answered ? std::optional(free) : std::nullopt;
}

std::size_t last_level_cache_bytes() {
#ifdef _SC_LEVEL3_CACHE_SIZE
  return std::max(0L, sysconf(_SC_LEVEL3_CACHE_SIZE));
#else
  return 0;
#endif
}

std::filesystem::path make_unique_folder(const std::filesystem::path& stem) {
  std::string name = stem.string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_to("make a folder in " + stem.parent_path().string());
  return name;
}

}  // namespace carat::cli
