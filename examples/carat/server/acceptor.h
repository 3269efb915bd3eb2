#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "examples/carat/server/connection.h"

namespace carat::serve {

/// Gives each connection to a listening socket a thread, and watches for hang-ups and signals.
class Acceptor {
 public:
  struct Handlers {
    std::function<void()> on_start;
    std::function<void()> on_drain;
    std::function<void(Connection&, const std::stop_token& gone, const std::stop_token& draining)>
        converse;
  };

  /// Takes over the socket.
  explicit Acceptor(int listener);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  /// Such as "127.0.0.1:8080" or "[::1]:8080".
  const std::string& address() const { return address_; }
  bool is_loopback() const;

  /// At SIGTERM or SIGINT it stops listening, and returns once the threads have ended. At a second
  /// one it hangs up on their clients.
  void run(const Handlers& handlers);

 private:
  int listener_;
  std::string address_;
};

}  // namespace carat::serve
