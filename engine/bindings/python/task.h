// Runs the library without the GIL, in such a way that Ctrl-C still works.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string_view>
#include <thread>

#include "carat/hub.h"

namespace carat::python {

namespace nb = nanobind;

/// A signal's handler has raised an exception, which is still set in the interpreter.
class Interrupted : public std::exception {};

/// Releases the GIL for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

  /// Runs the handlers of any signals, unless it did so a moment ago. Throws Interrupted.
  void check_signals();

 private:
  PyThreadState* state_ = PyEval_SaveThread();
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
};

/// Keeps a notice for `log_notices`. Any thread may call it, without the GIL.
void keep_notice(std::string_view message);

/// Hands the notices that were kept to Python's logging module.
void log_notices();

/// A long call on a thread of its own, which turns the library's callbacks into values that Python
/// can iterate over. That thread never touches the interpreter. Destroying a task stops it.
class Task {
 public:
  /// Holds C++ values, and makes a Python object of them on the thread that takes it.
  using Value = std::function<nb::object()>;
  using Work = std::function<Value(Task& task, const std::stop_token& stop)>;

  /// The task keeps `work`, and all that it holds, until it is released.
  explicit Task(Work work);

  /// Returns the hub's callbacks, which report to whichever task's thread calls them. They outlive
  /// the task that loads a model, since another task may download its mmproj.
  static hub::Callbacks hub_callbacks();

  /// Offers a value to `next`, once the one before has been taken or the task is stopped.
  void yield(Value value, const std::stop_token& stop);

  /// Waits for the next value, and returns None once the work has ended. Meanwhile it runs signal
  /// handlers, logs notices, and tells `on_download` of a download's progress.
  nb::object next(nb::handle on_download);

  /// Stops the work if it is still running, and waits for it to end.
  void stop();

  /// After `stop`, returns what the work returned or throws what it threw. Returns None if the stop
  /// cut a download short.
  nb::object result();

  /// Stops the work, and lets go of all that it holds.
  void release();

 private:
  struct Download {
    std::uint64_t done = 0;
    std::uint64_t total = 0;
  };

  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Work work_;
  Value yielded_;
  std::optional<Download> download_;  ///< the latest progress, until it is reported
  Value result_;
  std::exception_ptr failure_;
  bool has_ended_ = false;
  std::jthread thread_;  ///< last, so that it is joined before the rest is destroyed
};

}  // namespace carat::python
