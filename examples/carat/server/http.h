#pragma once

#include <functional>
#include <memory>
#include <string>

#include "examples/carat/server/exchange.h"

namespace carat::serve {

/// Serves each connection on a thread of its own.
class HttpServer {
 public:
  /// What the last two throw becomes an error response.
  struct Callbacks {
    std::function<void()> on_start;
    std::function<void()> on_drain;
    std::function<void(Exchange&)> admit;  ///< before the body is read
    std::function<void(Exchange&)> respond;
  };

  /// Binds the address, or throws. Port 0 takes any that is free.
  HttpServer(const std::string& host, int port);
  ~HttpServer();

  bool is_loopback() const;
  std::string url() const;

  /// Serves until SIGTERM or SIGINT, and then until the requests under way are answered.
  void run(const Callbacks& callbacks);

 private:
  class Protocol;
  std::unique_ptr<Protocol> protocol_;
};

}  // namespace carat::serve
