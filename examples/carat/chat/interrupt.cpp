#include "examples/carat/chat/interrupt.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace carat::cli {
namespace {

constexpr std::chrono::milliseconds poll_interval(20);  // too short to notice

std::atomic<bool> interrupted = false;

void note_interrupt(int /*signal*/) { interrupted = true; }

/// A stop request runs callbacks, which a signal handler may not do; so a thread passes it on.
void relay(const std::stop_token& finished, const std::stop_source& source) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never_notified;
  while (!finished.stop_requested()) {
    if (never_notified.wait_for(lock, finished, poll_interval, [] { return interrupted.load(); })) {
      interrupted = false;
      source.request_stop();
    }
  }
}

}  // namespace

InterruptHandler::InterruptHandler(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
}

InterruptHandler::~InterruptHandler() { sigaction(SIGINT, &previous_, nullptr); }

StopOnInterrupt::StopOnInterrupt() : handler_(note_interrupt) {
  interrupted = false;
  relay_ = std::jthread(relay, source_);
}

}  // namespace carat::cli
