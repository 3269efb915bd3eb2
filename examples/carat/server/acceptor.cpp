#include "examples/carat/server/acceptor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <list>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "examples/carat/cli/terminal.h"
#include "examples/carat/server/limits.h"
#include "examples/carat/server/responses.h"

namespace carat::serve {
namespace {

// How soon a signal, or a thread that has ended, is noticed.
constexpr int tick_milliseconds = 100;

#ifdef POLLRDHUP
constexpr short hang_up_event = POLLRDHUP;
bool has_hung_up(const pollfd& polled) { return polled.revents != 0; }
#else
// POSIX has no event for it, but the end of the input can be peeked at, once a tick.
constexpr short hang_up_event = 0;
bool has_hung_up(const pollfd& polled) {
  char next = 0;
  return polled.revents != 0 || recv(polled.fd, &next, 1, MSG_PEEK) == 0;
}
#endif

std::atomic<int> signals = 0;

void count_signals() {
  struct sigaction action = {};
  action.sa_handler = [](int) { ++signals; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
}

std::string address_of(int socket) {
  sockaddr_storage storage = {};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  char host[INET6_ADDRSTRLEN + IF_NAMESIZE] = {};
  char port[sizeof "65535"] = {};
  getsockname(socket, address, &size);
  getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host, port)
                                       : fmt::format("{}:{}", host, port);
}

struct Client {
  explicit Client(int socket) : connection(socket) {}

  Connection connection;
  std::stop_source gone;
  std::atomic<bool> is_done = false;
  std::jthread thread;
};

void turn_away(Connection& connection) {
  const std::string body = error_json(HttpError(503, "the server has too many connections"));
  connection.write(
      fmt::format("HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"
                  "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                  body.size(), body));
  shutdown(connection.socket(), SHUT_WR);
}

class Clients {
 public:
  explicit Clients(const Acceptor::Handlers& handlers) : handlers_(handlers) {}

  bool empty() const { return clients_.empty(); }

  void accept_from(int listener) {
    for (int socket; (socket = accept(listener, nullptr, nullptr)) >= 0;) {
      Client& client = clients_.emplace_back(socket);
      if (clients_.size() <= limits::connections && start(client)) continue;
      turn_away(client.connection);
      clients_.pop_back();
    }
    // Out of descriptors, the listener stays ready, and polling it again at once would spin.
    if (errno == EMFILE || errno == ENFILE) poll(nullptr, 0, tick_milliseconds);
  }

  /// Waits a tick at most. Returns whether the listener, which may be -1, has a connection.
  bool watch(int listener) {
    clients_.remove_if([](const Client& client) { return client.is_done.load(); });
    watched_.clear();
    for (const Client& client : clients_)
      watched_.push_back(
          {client.gone.stop_requested() ? -1 : client.connection.socket(), hang_up_event, 0});
    watched_.push_back({listener, POLLIN, 0});
    if (poll(watched_.data(), watched_.size(), tick_milliseconds) < 0) return false;

    auto result = watched_.begin();
    for (Client& client : clients_) {
      if (has_hung_up(*result++)) client.gone.request_stop();
    }
    return result->revents != 0;
  }

  void drain() { draining_.request_stop(); }

  void hang_up() {
    for (Client& client : clients_) shutdown(client.connection.socket(), SHUT_RDWR);
  }

 private:
  bool start(Client& client) {
    try {
      client.thread = std::jthread([this, &client] { attend(client); });
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void attend(Client& client) {
    try {
      handlers_.converse(client.connection, client.gone.get_token(), draining_.get_token());
    } catch (const std::exception& error) {
      cli::notify(fmt::format("a connection failed: {}", error.what()));
    }
    client.connection.finish();
    client.is_done = true;
  }

  const Acceptor::Handlers& handlers_;
  std::stop_source draining_;
  std::vector<pollfd> watched_;
  std::list<Client> clients_;
};

}  // namespace

Acceptor::Acceptor(int listener) : listener_(listener), address_(address_of(listener)) {
  listen(listener_, SOMAXCONN);  // in a short backlog, a burst of clients would wait a second each
  fcntl(listener_, F_SETFL, O_NONBLOCK);
}

Acceptor::~Acceptor() {
  if (listener_ >= 0) close(listener_);
}

bool Acceptor::is_loopback() const {
  return address_.starts_with("127.") || address_.starts_with("[::1]") ||
         address_.starts_with("[::ffff:127.");
}

void Acceptor::run(const Handlers& handlers) {
  count_signals();
  handlers.on_start();
  Clients clients(handlers);
  while (signals == 0) {
    if (clients.watch(listener_)) clients.accept_from(listener_);
  }

  clients.accept_from(listener_);
  close(std::exchange(listener_, -1));
  clients.drain();
  if (!clients.empty()) handlers.on_drain();
  while (!clients.empty()) {
    if (signals > 1) clients.hang_up();
    clients.watch(-1);
  }
}

}  // namespace carat::serve
