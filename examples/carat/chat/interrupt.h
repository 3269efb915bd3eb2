#pragma once

#include <csignal>
#include <stop_token>
#include <thread>

namespace carat::cli {

/// Gives Ctrl-C to a handler, or to SIG_IGN, for as long as it lives.
class InterruptHandler {
 public:
  explicit InterruptHandler(void (*handler)(int));
  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;
  ~InterruptHandler();

 private:
  struct sigaction previous_ = {};
};

/// Turns Ctrl-C into a stop request for as long as it lives. Only one may live at a time.
class StopOnInterrupt {
 public:
  StopOnInterrupt();

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  InterruptHandler handler_;
  std::jthread relay_;
};

}  // namespace carat::cli
