// Boost.Beast parses and writes HTTP, and Boost.Asio owns the sockets.
//
// Waiting for tokens blocks, so each connection has a thread, which uses Beast's synchronous calls.
// The main thread runs Asio's event loop. It accepts connections, takes signals, wakes a thread
// whose socket is ready, and notices a client that hangs up while its answer is being generated.
#include "examples/carat/server/http.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/buffers_prefix.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <future>
#include <limits>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <type_traits>

#include "examples/carat/cli/strings.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using beast::error_code;
using Clock = std::chrono::steady_clock;
using RequestParser = http::request_parser<http::string_body>;

/// How long a draining server waits for a request that may already be on its way.
constexpr std::chrono::milliseconds drain_grace_time(100);
constexpr std::chrono::milliseconds accept_retry_time(100);
constexpr std::chrono::seconds linger_time(2);

/// A socket whose synchronous calls have deadlines, which those of Asio lack. It is a SyncStream in
/// Beast's terms. The connection's thread makes every call but `hang_up`.
class ClientSocket : public std::enable_shared_from_this<ClientSocket> {
 public:
  explicit ClientSocket(tcp::socket socket) : socket_(std::move(socket)) {
    error_code ignored;  // a broken socket fails again at its first use
    socket_.non_blocking(true, ignored);
    socket_.set_option(tcp::no_delay(true), ignored);  // each token is to leave at once
  }

  /// What has been received and not yet parsed.
  beast::flat_buffer& input() { return input_; }
  std::stop_token disconnected() const { return disconnected_.get_token(); }

  /// Returns whether there is input before the time is up or a stop is requested.
  bool await_input(Clock::duration time, const std::stop_token& stop = {}) {
    const Clock::time_point deadline = Clock::now() + time;
    while (input_.size() == 0) {
      const error_code error = locked([&] { return receive(); });
      if (error && error != asio::error::would_block) return false;
      if (error && !wait(tcp::socket::wait_read, deadline, stop)) return false;
    }
    return true;
  }

  /// Sets how much may still be read, with what is in `input`, and for how long.
  void limit_reads(std::size_t bytes, Clock::duration time) {
    bytes_left_ = bytes - input_.size();
    read_deadline_ = Clock::now() + time;
  }

  template <typename Buffers>
  std::size_t read_some(const Buffers& buffers, error_code& error) {
    error = bytes_left_ == 0 ? error_code(http::error::buffer_overflow) : beast::error::timeout;
    if (bytes_left_ == 0 || Clock::now() > read_deadline_) return 0;
    const std::size_t size = transfer(tcp::socket::wait_read, read_deadline_, error, [&] {
      return socket_.read_some(beast::buffers_prefix(bytes_left_, buffers), error);
    });
    bytes_left_ -= size;
    return size;
  }

  template <typename Buffers>
  std::size_t write_some(const Buffers& buffers, error_code& error) {
    const std::size_t size = transfer(tcp::socket::wait_write, Clock::time_point::max(), error,
                                      [&] { return socket_.write_some(buffers, error); });
    if (error) hang_up();  // so that no later write waits again
    return size;
  }

  // A SyncStream must declare these, but Beast calls only the two above.
  template <typename Buffers>
  std::size_t read_some(const Buffers& buffers);
  template <typename Buffers>
  std::size_t write_some(const Buffers& buffers);

  /// While this is on, the event loop reads ahead into `input`, which no other thread may touch,
  /// and stops `disconnected` when the input ends.
  void watch_for_disconnect(bool is_on) {
    const std::scoped_lock lock(mutex_);
    is_watching_ = is_on;
    if (is_on) return read_ahead();
    cancel_waits();
  }

  void hang_up() {
    shut_down(tcp::socket::shutdown_both);
    disconnected_.request_stop();
  }

  /// Discards input until the client closes too. Closing a socket with unread input resets it, and
  /// the client could lose the response that says why its request was not read.
  void linger() {
    shut_down(tcp::socket::shutdown_send);
    const Clock::time_point deadline = Clock::now() + linger_time;
    do {
      input_.clear();
    } while (Clock::now() < deadline && await_input(deadline - Clock::now()));
  }

  void shut_down(tcp::socket::shutdown_type directions) {
    const std::scoped_lock lock(mutex_);
    error_code ignored;
    socket_.shutdown(directions, ignored);
  }

 private:
  template <typename Operation>
  std::invoke_result_t<Operation> locked(const Operation& operation) {
    const std::scoped_lock lock(mutex_);
    return operation();
  }

  /// Repeats a non-blocking read or write, which sets `error`, until it does not have to wait.
  template <typename Operation>
  std::size_t transfer(tcp::socket::wait_type type, Clock::time_point deadline, error_code& error,
                       const Operation& operation) {
    do {
      const std::size_t size = locked(operation);
      if (error != asio::error::would_block) return size;
    } while (wait(type, std::min(deadline, Clock::now() + limits::silence_time)));
    error = beast::error::timeout;
    return 0;
  }

  /// Sleeps until the event loop finds the socket ready. Returns false at the deadline or a stop.
  bool wait(tcp::socket::wait_type type, Clock::time_point deadline,
            const std::stop_token& stop = {}) {
    std::promise<bool> promise;
    std::future<bool> is_ready = promise.get_future();
    auto wake = [promise = std::move(promise)](const error_code& error) mutable {
      promise.set_value(!error);
    };
    locked([&] { socket_.async_wait(type, std::move(wake)); });
    const auto give_up = [this] { locked([this] { cancel_waits(); }); };
    const std::stop_callback on_stop(stop, give_up);
    if (is_ready.wait_until(deadline) == std::future_status::ready) return is_ready.get();
    give_up();
    return false;
  }

  // The caller of these three holds the mutex.

  error_code receive() {
    error_code error;
    input_.commit(socket_.read_some(input_.prepare(input_.max_size() - input_.size()), error));
    return error;
  }

  void cancel_waits() {
    error_code ignored;
    socket_.cancel(ignored);
  }

  void read_ahead() {
    if (input_.size() == input_.max_size()) return;
    socket_.async_wait(tcp::socket::wait_read,
                       [this, keep_alive = shared_from_this()](const error_code& cancelled) {
                         std::unique_lock lock(mutex_);
                         if (cancelled || !is_watching_) return;
                         const error_code error = receive();
                         if (!error || error == asio::error::would_block) return read_ahead();
                         lock.unlock();
                         disconnected_.request_stop();
                       });
  }

  std::mutex mutex_;  ///< guards the next two, which the event loop also uses
  tcp::socket socket_;
  bool is_watching_ = false;
  beast::flat_buffer input_{limits::header_bytes};
  std::size_t bytes_left_ = 0;
  Clock::time_point read_deadline_;
  std::stop_source disconnected_;
};

HttpError body_too_large() {
  return {413, fmt::format("the body is over the limit of {} MiB", limits::body_bytes >> 20)};
}

void check_read(const error_code& error, const RequestParser& parser) {
  if (!error) return;
  if (error == beast::error::timeout) throw HttpError(408, "the request came too slowly");
  if (error != http::error::header_limit && error != http::error::body_limit &&
      error != http::error::buffer_overflow) {
    throw HttpError(400, fmt::format("the request is not valid HTTP: {}", error.message()));
  }
  if (parser.is_header_done()) throw body_too_large();
  throw HttpError(
      413, fmt::format("the headers are over the limit of {} KiB", limits::header_bytes >> 10));
}

std::string path_of(const std::string& target) {
  const std::string encoded = target.substr(0, target.find('?'));
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> path(
      curl_easy_unescape(nullptr, encoded.c_str(), 0, &size), curl_free);
  if (!path) throw std::bad_alloc();
  return {path.get(), static_cast<std::size_t>(size)};
}

std::string decompress(std::string body, const std::string& encoding) {
  if (encoding.empty() || encoding == "identity") return body;
  if (encoding != "gzip" && encoding != "deflate")
    throw HttpError(415, "Content-Encoding: expected gzip, deflate or none");

  z_stream stream = {};
  constexpr int detect_header = 32;  // gzip's or zlib's
  if (inflateInit2(&stream, MAX_WBITS + detect_header) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(body.data());
  stream.avail_in = body.size();
  std::string plain;
  std::array<char, 1 << 16> piece = {};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw HttpError(400, fmt::format("the body is not valid {} data", encoding));
    const std::size_t size = piece.size() - stream.avail_out;
    if (plain.size() + size > limits::body_bytes) throw body_too_large();
    plain.append(piece.data(), size);
  }
  return plain;
}

void read_headers(ClientSocket& socket, RequestParser& parser, HttpExchange& exchange) {
  parser.header_limit(limits::header_bytes);
  parser.body_limit(std::numeric_limits<std::uint64_t>::max());  // `read_body` sets the real one
  socket.limit_reads(limits::header_bytes, limits::header_time);
  error_code error;
  http::read_header(socket, socket.input(), parser, error);
  check_read(error, parser);

  const auto& request = parser.get();
  exchange.method = std::string(request.method_string());
  exchange.path = path_of(std::string(request.target()));
  for (const auto& field : request)
    exchange.headers.emplace(cli::lower_case(std::string(field.name_string())), field.value());
}

/// Whether the body has a transfer coding that Beast does not know. Beast takes such a body to be
/// empty, so its bytes would be read as the next request.
bool has_unknown_framing(const RequestParser& parser) {
  return parser.get().count(http::field::transfer_encoding) > 0 && !parser.chunked();
}

void read_body(ClientSocket& socket, RequestParser& parser, HttpExchange& exchange) {
  if (has_unknown_framing(parser)) throw HttpError(400, "Transfer-Encoding: expected chunked");
  if (parser.is_done()) return;
  if (parser.content_length().value_or(0) > limits::body_bytes) throw body_too_large();
  if (cli::lower_case(exchange.header("expect")) == "100-continue")
    http::write(socket, http::response<http::string_body>(http::status::continue_, 11));

  parser.body_limit(limits::body_bytes);
  socket.limit_reads(2 * limits::body_bytes, limits::body_time);  // with the chunks' headers
  error_code error;
  http::read(socket, socket.input(), parser, error);
  check_read(error, parser);
  exchange.body = decompress(std::move(parser.get().body()),
                             cli::lower_case(exchange.header("content-encoding")));
}

/// A stream to an HTTP/1.0 client has no chunks, and ends with the connection.
void write_response(ClientSocket& socket, HttpExchange& exchange, bool keep_alive,
                    bool may_chunk = true) {
  http::response<http::string_body> response;
  response.result(exchange.status);
  for (const auto& [name, value] : exchange.response_headers) response.set(name, value);
  response.set(http::field::content_type, exchange.content_type);
  response.set(http::field::connection, keep_alive ? "keep-alive" : "close");
  if (keep_alive)
    response.set(http::field::keep_alive, fmt::format("timeout={}", limits::idle_time.count()));
  if (!exchange.stream) {
    response.content_length(exchange.content.size());
    if (exchange.method != "HEAD") response.body() = std::move(exchange.content);
    http::write(socket, std::as_const(response));
    return;
  }

  response.chunked(may_chunk);
  http::response_serializer<http::string_body> serializer(response);
  http::write_header(socket, serializer);
  exchange.stream([&](std::string_view bytes) {
    const asio::const_buffer piece(bytes.data(), bytes.size());
    if (bytes.empty()) return;  // an empty chunk would end the response
    may_chunk ? asio::write(socket, http::make_chunk(piece)) : asio::write(socket, piece);
  });
  if (may_chunk) asio::write(socket, http::make_chunk_last());
}

/// Reads one request and answers it. Returns whether another may follow on the connection.
bool serve_request(ClientSocket& socket, const HttpHandlers& handlers,
                   const std::stop_token& draining) {
  RequestParser parser;
  HttpExchange exchange;
  exchange.disconnected = socket.disconnected();
  try {
    read_headers(socket, parser, exchange);
    handlers.admit(exchange);
    read_body(socket, parser, exchange);
    socket.watch_for_disconnect(true);
    handlers.respond(exchange);
  } catch (const std::exception& error) {
    handlers.respond_with_error(exchange, error);
  }
  const bool may_chunk = parser.get().version() >= 11;
  const bool keep_alive = parser.is_done() && parser.keep_alive() && !has_unknown_framing(parser) &&
                          !draining.stop_requested() && (may_chunk || !exchange.stream);
  try {
    write_response(socket, exchange, keep_alive, may_chunk);
  } catch (const std::exception&) {
    exchange.status = client_closed_request;
    handlers.on_end(exchange);
    throw;
  }
  handlers.on_end(exchange);
  socket.watch_for_disconnect(false);
  return keep_alive;
}

void serve_connection(ClientSocket& socket, const HttpHandlers& handlers,
                      const std::stop_token& draining) {
  try {
    while (socket.await_input(limits::idle_time, draining) ||
           socket.await_input(drain_grace_time)) {
      if (!serve_request(socket, handlers, draining)) break;
    }
    socket.linger();
  } catch (const std::exception&) {
    socket.hang_up();  // the response could not be written, so there is nobody to tell
  }
}

}  // namespace

/// The listening socket and its connections. Only the event loop's thread uses it.
class HttpServer::Listener {
 public:
  Listener(const std::string& host, int port) {
    error_code error;
    const auto addresses = tcp::resolver(loop_).resolve(host, std::to_string(port),
                                                        tcp::resolver::numeric_service, error);
    for (const auto& address : addresses) {
      try {
        listen(address.endpoint());
        return;
      } catch (const boost::system::system_error& failure) {
        error = failure.code();
      }
    }
    throw Error(fmt::format("cannot listen on {}, port {}: {}", host, port, error.message()));
  }

  tcp::endpoint endpoint() const { return endpoint_; }

  void run(const HttpHandlers& handlers) {
    handlers_ = handlers;
    for (const int signal : {SIGINT, SIGTERM}) signals_.add(signal);
    signals_.async_wait([this](const error_code&, int) { drain(); });
    accept();
    handlers_.on_start();
    loop_.run();
  }

 private:
  struct Connection {
    std::shared_ptr<ClientSocket> socket;
    std::jthread thread;
  };

  void listen(const tcp::endpoint& endpoint) {
    acceptor_ = tcp::acceptor(loop_, endpoint.protocol());
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    acceptor_.non_blocking(true);
    endpoint_ = acceptor_.local_endpoint();
  }

  void accept() {
    if (!acceptor_.is_open()) return;
    acceptor_.async_accept([this](const error_code& error, tcp::socket socket) {
      if (!error) {
        start(std::move(socket));
        return accept();
      }
      // Without a free file descriptor, trying again at once would spin.
      retry_timer_.expires_after(acceptor_.is_open() ? accept_retry_time : Clock::duration());
      retry_timer_.async_wait([this](const error_code&) { accept(); });
    });
  }

  void start(tcp::socket accepted) {
    const auto socket = std::make_shared<ClientSocket>(std::move(accepted));
    if (connections_.size() == limits::connections) return turn_away(*socket);
    const auto connection = connections_.insert(connections_.end(), {socket, {}});
    try {
      connection->thread = std::jthread([this, connection, work = asio::make_work_guard(loop_)] {
        serve_connection(*connection->socket, handlers_, draining_.get_token());
        asio::post(loop_, [this, connection] { finish(connection); });
      });
    } catch (const std::system_error&) {
      connections_.erase(connection);
      turn_away(*socket);
    }
  }

  void finish(std::list<Connection>::iterator connection) {
    connections_.erase(connection);
    if (draining_.stop_requested() && connections_.empty()) signals_.cancel();
  }

  /// The response fits in a new socket's buffer, so this does not wait.
  void turn_away(ClientSocket& socket) const {
    HttpExchange exchange;
    handlers_.respond_with_error(exchange, HttpError(503, "the server has too many connections"));
    exchange.response_headers["Retry-After"] = "1";
    handlers_.on_end(exchange);
    try {
      write_response(socket, exchange, false);
      socket.shut_down(tcp::socket::shutdown_send);
    } catch (const boost::system::system_error&) {
      return;  // the client has left already
    }
  }

  /// The event loop ends when it has nothing left to wait for: no connection, and no signal.
  void drain() {
    for (error_code error; !error;) {
      tcp::socket waiting = acceptor_.accept(error);
      if (!error) start(std::move(waiting));
    }
    acceptor_.close();
    draining_.request_stop();
    if (connections_.empty()) return;
    handlers_.on_drain();
    signals_.async_wait([this](const error_code& cancelled, int) {
      if (cancelled) return;
      for (const Connection& connection : connections_) connection.socket->hang_up();
    });
  }

  asio::io_context loop_;
  tcp::acceptor acceptor_{loop_};
  tcp::endpoint endpoint_;
  asio::signal_set signals_{loop_};
  asio::steady_timer retry_timer_{loop_};
  HttpHandlers handlers_;
  std::stop_source draining_;
  std::list<Connection> connections_;
};

HttpServer::HttpServer(const std::string& host, int port)
    : listener_(std::make_unique<Listener>(host, port)) {}

HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const {
  const asio::ip::address address = listener_->endpoint().address();
  return address.is_loopback() || address.to_string().starts_with("::ffff:127.");
}

std::string HttpServer::url() const {
  const tcp::endpoint endpoint = listener_->endpoint();
  const std::string host = endpoint.address().to_string();
  return fmt::format("http://{}:{}", endpoint.address().is_v6() ? "[" + host + "]" : host,
                     endpoint.port());
}

void HttpServer::run(const HttpHandlers& handlers) { listener_->run(handlers); }

}  // namespace carat::serve
