// cpp-httplib speaks the protocol. The sockets are ours, because it cannot tell a handler that its
// client has left, or limit how long a client takes over a request.
#include "examples/carat/server/http.h"

#include <fmt/format.h>
#include <httplib.h>

#include <optional>

#include "examples/carat/server/acceptor.h"
#include "examples/carat/server/limits.h"
#include "examples/carat/server/responses.h"

namespace carat::serve {
namespace {

class ConnectionStream : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  ssize_t read(char* bytes, std::size_t size) override { return connection_.read(bytes, size); }
  ssize_t write(const char* bytes, std::size_t size) override {
    return connection_.write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return connection_.socket(); }

 private:
  Connection& connection_;
};

/// The request that this thread is serving. The library's handlers are given no way to it.
struct Current {
  Connection& connection;
  Exchange exchange;
  bool is_read = false;  ///< to its end, so that another can follow
};
thread_local Current* current = nullptr;

/// Turns off the library's ranges, compression and forms: every body is JSON, whatever `curl -d`
/// says.
void simplify(httplib::Request& request) {
  request.ranges.clear();
  request.headers.erase("Accept-Encoding");
  request.headers.erase("Content-Type");
  if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
    request.set_header("Content-Length", "0");
  current->connection.allow(2 * limits::body_bytes, limits::body_time);  // with chunks' headers
}

HttpError too_large() {
  return {413, fmt::format("the body is over the limit of {} MiB", limits::body_bytes >> 20)};
}

HttpError unreadable() {
  if (current->connection.overrun() == Connection::Overrun::time)
    return {408, "the request came too slowly"};
  if (current->connection.overrun() == Connection::Overrun::size)
    return {413, "the request's headers or body are too large"};
  return {400, "the request is not valid HTTP"};
}

void read_body(const httplib::ContentReader& reader, std::string& body) {
  const bool is_whole = reader([&](const char* bytes, std::size_t size) {
    return body.append(bytes, size).size() <= limits::body_bytes;
  });
  if (!is_whole) throw body.size() > limits::body_bytes ? too_large() : unreadable();
  current->is_read = true;
}

void send(Exchange& exchange, httplib::Response& response) {
  response.status = exchange.status;
  for (const auto& [name, value] : exchange.response_headers) response.set_header(name, value);
  if (!exchange.stream) return response.set_content(exchange.content, exchange.content_type);
  response.set_chunked_content_provider(
      exchange.content_type, [&exchange](std::size_t, httplib::DataSink& sink) {
        exchange.stream(
            [&](std::string_view bytes) { return sink.write(bytes.data(), bytes.size()); });
        sink.done();
        return true;
      });
}

}  // namespace

class HttpServer::Protocol : private httplib::Server {
 public:
  Protocol(const std::string& host, int port) {
    // The default, SO_REUSEPORT, would let two servers share a port unawares.
    set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    errno = 0;
    if (!bind_to_port(host, port)) {
      throw Error(fmt::format("cannot listen on {}, port {}: {}", host, port,
                              errno != 0 ? std::strerror(errno) : "no such address"));
    }
    acceptor_.emplace(svr_sock_);
    set_keep_alive_timeout(limits::idle_time.count());
    set_keep_alive_max_count(std::numeric_limits<int>::max());
  }

  const Acceptor& acceptor() const { return *acceptor_; }

  void run(const Callbacks& callbacks) {
    set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
      return begin(request, response, callbacks) ? HandlerResponse::Handled
                                                 : HandlerResponse::Unhandled;
    });
    Post(R"([\s\S]*)", [&](const httplib::Request&, httplib::Response& response,
                           const httplib::ContentReader& reader) {
      attempt(current->exchange, [&](Exchange& exchange) {
        read_body(reader, exchange.body);
        callbacks.respond(exchange);
      });
      send(current->exchange, response);
    });
    set_error_handler(HandlerWithResponse([](const httplib::Request&, httplib::Response& response) {
      if (!response.body.empty()) return HandlerResponse::Unhandled;
      attempt(current->exchange, [](Exchange&) { throw unreadable(); });
      send(current->exchange, response);
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([](const httplib::Request&, httplib::Response& response) {
      if (current->is_read || response.headers.erase("Keep-Alive") == 0) return;
      response.set_header("Connection", "close");
    });
    acceptor_->run(
        {callbacks.on_start, callbacks.on_drain, [this](auto&&... all) { converse(all...); }});
  }

 private:
  /// Returns true if it has responded, and false if the body is to be read first.
  static bool begin(const httplib::Request& request, httplib::Response& response,
                    const Callbacks& callbacks) {
    Exchange& exchange = current->exchange;
    exchange.method = request.method;
    exchange.path = request.path;
    exchange.header = [&request](const char* name) { return request.get_header_value(name); };
    const auto length = std::strtoull(exchange.header("Content-Length").c_str(), nullptr, 10);
    current->is_read = length == 0 && !request.has_header("Transfer-Encoding");
    const bool is_post = request.method == "POST";
    const bool is_admitted = attempt(exchange, [&](Exchange&) {
      callbacks.admit(exchange);
      if (length > limits::body_bytes) throw too_large();
      if (!is_post) callbacks.respond(exchange);
    });
    if (is_admitted && is_post) return false;
    send(exchange, response);
    return true;
  }

  void converse(Connection& connection, const std::stop_token& gone,
                const std::stop_token& draining) {
    ConnectionStream stream(connection);
    for (bool is_last = false; !is_last && connection.await_request(draining);) {
      Current request = {connection, {.method = {}, .path = {}, .header = {}, .gone = gone}};
      current = &request;
      connection.allow(limits::head_bytes, limits::head_time);
      const bool was_sent = process(*this, stream, draining.stop_requested(), is_last);
      is_last |= !was_sent || !request.is_read || draining.stop_requested();
    }
    current = nullptr;
  }

  /// Later versions of the library also ask for the addresses of both ends.
  static bool process(auto& self, httplib::Stream& stream, bool closes, bool& was_closed) {
    if constexpr (requires { self.process_request(stream, closes, was_closed, simplify); }) {
      return self.process_request(stream, closes, was_closed, simplify);
    } else {
      return self.process_request(stream, "", 0, "", 0, closes, was_closed, simplify);
    }
  }

  std::optional<Acceptor> acceptor_;
};

HttpServer::HttpServer(const std::string& host, int port)
    : protocol_(std::make_unique<Protocol>(host, port)) {}

HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const { return protocol_->acceptor().is_loopback(); }

std::string HttpServer::url() const { return "http://" + protocol_->acceptor().address(); }

void HttpServer::run(const Callbacks& callbacks) { protocol_->run(callbacks); }

}  // namespace carat::serve
