// The server's transport: HTTP/1.1 over TCP. It knows nothing of routes or JSON, and its interface
// has none of Boost's types, so that only http.cpp pays for compiling them.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "carat/error.h"

namespace carat::serve {

/// The status that nginx has made usual for a request whose client left before its end.
constexpr int client_closed_request = 499;

/// One request, and the response that the handlers fill in.
struct HttpExchange {
  /// Sends the next piece of a streamed response. If the client is gone, it stops `disconnected`
  /// and throws. One thread at a time may call it.
  using Send = std::function<void(std::string_view bytes)>;

  /// Returns a request header by its lower-case name, or an empty string.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }

  std::string method;
  std::string path;  ///< percent-decoded, and without the query
  std::map<std::string, std::string> headers;
  std::string body;              ///< decompressed
  std::stop_token disconnected;  ///< is stopped when the client hangs up
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  int status = 200;
  std::map<std::string, std::string> response_headers;
  std::string content_type = "application/json";
  std::string content;
  /// If set, it is called once the headers are sent, and sends the content piece by piece.
  std::function<void(const Send&)> stream;
  std::string summary;  ///< what the log says about the answer
};

/// An error that has its own HTTP status.
class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message, std::string parameter = {})
      : Error(message), status(status), parameter(std::move(parameter)) {}

  int status;
  std::string parameter;  ///< the field of the request that is at fault
};

inline HttpError client_hung_up() { return {client_closed_request, "the client has hung up"}; }

struct HttpHandlers {
  std::function<void()> on_start;
  /// Is called if connections are still open at the first signal.
  std::function<void()> on_drain;
  /// Sees a request before its body is read, and throws to refuse it.
  std::function<void(HttpExchange&)> admit;
  std::function<void(HttpExchange&)> respond;
  /// Fills in the response for what `admit`, `respond` or the reading of the request threw.
  std::function<void(HttpExchange&, const std::exception&)> respond_with_error;
  /// Sees each request once its response has been sent, or has failed to be.
  std::function<void(const HttpExchange&)> on_end;
};

/// Serves each connection on a thread of its own, within the limits of limits.h.
class HttpServer {
 public:
  /// Binds the address, or throws. Port 0 takes any free port.
  HttpServer(const std::string& host, int port);
  ~HttpServer();

  bool is_loopback() const;
  std::string url() const;

  /// Serves until SIGTERM or SIGINT. It then drains: it stops listening, and returns once the
  /// requests under way are answered. A second signal hangs up on their clients.
  void run(const HttpHandlers& handlers);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace carat::serve
