#include "examples/carat/server/connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

constexpr std::chrono::milliseconds stop_check_interval(100);
constexpr Connection::Seconds lingering_time(2);

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Connection::Connection(int socket) : socket_(socket) {
  fcntl(socket_, F_SETFD, FD_CLOEXEC);
  fcntl(socket_, F_SETFL, O_NONBLOCK);
  const int yes = 1;  // a token is to leave at once, however small
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}

Connection::~Connection() { close(socket_); }

bool Connection::await_request(const std::stop_token& stop) {
  const Clock::time_point deadline = Clock::now() + limits::idle_time;
  while (unread_.empty() && !wait_for(POLLIN, Clock::now() + stop_check_interval)) {
    if (stop.stop_requested() || Clock::now() > deadline) return false;
  }
  return true;
}

void Connection::allow(std::size_t bytes, Seconds time) {
  allowance_ = bytes;
  deadline_ = Clock::now() + time;
}

ssize_t Connection::read(char* bytes, std::size_t size) {
  if (allowance_ == 0) overrun_ = Overrun::size;
  if (overrun_ != Overrun::none) return -1;
  if (unread_.empty()) {
    if (const ssize_t count = fill(); count <= 0) return count;
  }
  const std::size_t count = unread_.copy(bytes, std::min(size, allowance_));
  unread_.remove_prefix(count);
  allowance_ -= count;
  return static_cast<ssize_t>(count);
}

bool Connection::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (!should_retry() || !wait_for(POLLOUT, Clock::now() + limits::silence_time)) {
      return false;
    }
  }
  return true;
}

void Connection::finish() {
  shutdown(socket_, SHUT_WR);
  deadline_ = Clock::now() + lingering_time;
  while (fill() > 0) continue;
}

bool Connection::wait_for(short event, Clock::time_point deadline) const {
  pollfd watched = {socket_, event, 0};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (left <= 0) return false;
    if (const int ready = poll(&watched, 1, static_cast<int>(left)); ready >= 0 || !should_retry())
      return ready > 0;
  }
}

ssize_t Connection::fill() {
  while (wait_for(POLLIN, std::min(deadline_, Clock::now() + limits::silence_time))) {
    const ssize_t count = recv(socket_, buffer_.data(), buffer_.size(), 0);
    if (count > 0) unread_ = {buffer_.data(), static_cast<std::size_t>(count)};
    if (count >= 0 || !should_retry()) return count;
  }
  overrun_ = Overrun::time;
  return -1;
}

}  // namespace carat::serve
