#include "engine/bindings/python/task.h"

#include <string>
#include <utility>
#include <vector>

#include "engine/bindings/python/convert.h"

namespace carat::python {
namespace {

/// How soon Ctrl-C is noticed. Each check takes the GIL from any other Python thread for a moment.
constexpr std::chrono::milliseconds signal_interval(50);

/// Ends a download. It is no carat::Error, so the hub lets it through.
class DownloadStopped : public std::exception {};

thread_local Task* current_task = nullptr;
thread_local std::stop_token current_stop;

std::mutex notices_mutex;
std::vector<std::string> notices;

/// While the interpreter shuts down, Python before 3.14 ends a daemon thread that asks for the GIL
/// by unwinding its stack, which would abort the process. The thread sleeps instead, as in 3.14.
void take_gil(PyThreadState* state) {
  struct SleepIfUnwound {
    ~SleepIfUnwound() {
      while (!has_gil) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool has_gil = false;
  } guard;
  PyEval_RestoreThread(state);
  guard.has_gil = true;
}

/// Inlined into a destructor, which may not throw, the unwinding could abort before the sleep.
void (*volatile const take_gil_out_of_line)(PyThreadState*) = take_gil;

}  // namespace

WithoutGil::~WithoutGil() { take_gil_out_of_line(state_); }

void WithoutGil::check_signals() {
  if (std::chrono::steady_clock::now() - checked_ < signal_interval) return;
  take_gil_out_of_line(state_);
  const bool has_raised = PyErr_CheckSignals() != 0;
  state_ = PyEval_SaveThread();
  checked_ = std::chrono::steady_clock::now();
  if (has_raised) throw Interrupted();
}

void keep_notice(std::string_view message) {
  const std::lock_guard lock(notices_mutex);
  notices.emplace_back(message);
}

void log_notices() {
  std::vector<std::string> kept;
  {
    const std::lock_guard lock(notices_mutex);
    kept.swap(notices);
  }
  for (const std::string& message : kept) package_type("log_notice")(to_python(message));
}

Task::Task(Work work)
    : work_(std::move(work)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Task::run(const std::stop_token& stop) {
  current_task = this;
  current_stop = stop;
  Value result;
  std::exception_ptr failure;
  try {
    result = work_(*this, stop);
  } catch (const DownloadStopped&) {
    // That leaves no result.
  } catch (...) {
    failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  result_ = std::move(result);
  failure_ = failure;
  has_ended_ = true;
  changed_.notify_all();
}

hub::Callbacks Task::hub_callbacks() {
  const auto on_notice = [](std::string_view message) {
    if (current_stop.stop_requested()) throw DownloadStopped();
    keep_notice(message);
  };
  const auto on_progress = [](hub::Stage /*stage*/, std::uint64_t done, std::uint64_t total) {
    if (current_stop.stop_requested()) throw DownloadStopped();
    if (current_task == nullptr) return;
    const std::lock_guard lock(current_task->mutex_);
    current_task->download_ = {done, total};
  };
  return {on_notice, on_progress, current_stop};
}

void Task::yield(Value value, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait(lock, stop, [&] { return !yielded_; })) return;
  yielded_ = std::move(value);
  changed_.notify_all();
}

nb::object Task::next(nb::handle on_download) {
  for (;;) {
    if (PyErr_CheckSignals() != 0) throw Interrupted();
    Value value;
    std::optional<Download> download;
    bool has_ended = false;
    {
      const WithoutGil released;
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, signal_interval, [&] { return yielded_ || has_ended_; });
      value = std::exchange(yielded_, {});
      download = std::exchange(download_, {});
      has_ended = has_ended_;
      changed_.notify_all();
    }
    log_notices();
    if (download && !on_download.is_none()) on_download(download->done, download->total);
    if (value) return value();
    if (has_ended) return nb::none();
  }
}

void Task::stop() {
  thread_.request_stop();
  const WithoutGil released;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return has_ended_; });
}

nb::object Task::result() {
  stop();  // after which only the threads that hold the GIL touch the result
  log_notices();
  if (failure_) std::rethrow_exception(failure_);
  const Value value = std::exchange(result_, {});
  return value ? value() : nb::none();
}

void Task::release() {
  stop();
  work_ = {};
}

}  // namespace carat::python
