#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <stop_token>
#include <string_view>

namespace carat::serve {

/// A client's socket, which no client can keep busy for longer, or with more bytes, than it is
/// allowed.
class Connection {
 public:
  using Seconds = std::chrono::seconds;
  enum class Overrun { none, time, size };

  /// Takes over the socket.
  explicit Connection(int socket);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  int socket() const { return socket_; }

  /// Whether the first byte of a request came in time, and before a stop.
  bool await_request(const std::stop_token& stop);

  /// Sets the limits for the reads that follow.
  void allow(std::size_t bytes, Seconds time);
  Overrun overrun() const { return overrun_; }

  /// Like `recv`; past a limit it fails.
  ssize_t read(char* bytes, std::size_t size);
  /// Sends everything, or fails.
  bool write(std::string_view bytes);

  /// Ends the conversation. Closing a socket with unread input would reset it, and the client could
  /// lose the response that says why its request was not read.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  bool wait_for(short event, Clock::time_point deadline) const;
  ssize_t fill();

  int socket_;
  std::array<char, 16384> buffer_ = {};
  std::string_view unread_;
  std::size_t allowance_ = 0;
  Clock::time_point deadline_;
  Overrun overrun_ = Overrun::none;
};

}  // namespace carat::serve
