#include "engine/hub/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <array>
#include <exception>
#include <memory>
#include <utility>

#include "examples/carat/cli/strings.h"

namespace carat::hub {
namespace {

constexpr long connect_seconds = 5;  // how long a machine with no network takes to say so
constexpr int max_redirects = 10;
constexpr std::size_t max_document_size = 16 << 20;  // listings of 100,000 files fit
constexpr std::size_t max_headers = 256;

/// The scheme, host and port, which decide who may see the token.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return cli::lower_case(text != nullptr ? text : "");
  };
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") {
    throw Error(fmt::format("expected an http or https address, found \"{}\"", url));
  }
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

struct Request {
  enum class Kind { document, head, stream };

  Kind kind;
  std::string url;
  std::uint64_t offset = 0;
  Http::OnBody on_body = {};
};

/// One request and its response, with no redirect followed.
class Exchange {
 public:
  Exchange(const Settings& settings, const Request& request, std::stop_token stop)
      : request_(request), stop_(std::move(stop)) {
    if (!curl_) throw Error("cannot start libcurl");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, "carat/" CARAT_VERSION);
    set(CURLOPT_NOBODY, request.kind == Request::Kind::head ? 1L : 0L);
    if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
    if (!settings.certificates.empty()) set(CURLOPT_CAINFO, settings.certificates.c_str());
    if (!settings.token.empty() && origin() == origin_of(settings.endpoint)) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }
    set_timeouts(settings);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_HEADERFUNCTION, &deliver<&Exchange::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &deliver<&Exchange::take_body>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &is_stopped);
    set(CURLOPT_XFERINFODATA, this);
  }

  Response perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (stop_.stop_requested()) throw Error("the download was stopped; the next try resumes it");
    if (code == CURLE_OK) return response_;
    const char* reason = message_.front() != '\0' ? message_.data() : curl_easy_strerror(code);
    throw TransientError(fmt::format("{}: {}", origin(), reason));
  }

  /// Empty unless the response was a redirect.
  std::string redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url != nullptr ? url : "";
  }

  const std::string& origin() const { return origin_; }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void set_timeouts(const Settings& settings) {
    set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
#if LIBCURL_VERSION_NUM >= 0x075700
    set(CURLOPT_QUICK_EXIT, 1L);  // or a timeout would still wait for a silent name server
#endif
    if (request_.kind == Request::Kind::stream) {
      set(CURLOPT_LOW_SPEED_LIMIT, 1L);
      set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(settings.stall_timeout.count()));
    } else {
      set(CURLOPT_TIMEOUT, static_cast<long>(settings.metadata_timeout.count()));
    }
  }

  /// Exceptions must not unwind through libcurl, so `perform` throws them afterwards.
  template <void (Exchange::*Take)(std::string_view)>
  static std::size_t deliver(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Exchange*>(context);
    try {
      (self.*Take)({data, size});
      return size;
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  /// libcurl asks at least once a second, however silent the server is.
  static int is_stopped(void* context, curl_off_t /*due*/, curl_off_t /*received*/,
                        curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    return static_cast<Exchange*>(context)->stop_.stop_requested() ? 1 : 0;
  }

  void take_header(std::string_view line) {
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos || response_.headers.size() >= max_headers) return;
    response_.headers[cli::lower_case(line.substr(0, colon))] = cli::trim(line.substr(colon + 1));
  }

  void take_body(std::string_view bytes) {
    if (response_.status / 100 == 2) request_.on_body(response_, bytes);
  }

  const Request& request_;
  std::stop_token stop_;
  std::string origin_ = origin_of(request_.url);
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::array<char, CURL_ERROR_SIZE> message_{};
  Response response_;
  std::exception_ptr failure_;
};

void require_success(const Response& response, const std::string& origin) {
  const long status = response.status;
  if (status / 100 == 2) return;
  std::string message = fmt::format("{} answered HTTP {}", origin, status);
  if (const std::string reason = response.header("x-error-message"); !reason.empty()) {
    message += fmt::format(" ({})", reason.substr(0, 200));
  }
  if (status == 408 || status == 429 || status >= 500) throw TransientError(message);
  if (status == 401 || status == 403 || status == 404) {
    message += "; check the name, and set HF_TOKEN if the repository is private or gated";
  }
  throw Error(message);
}

Response send(const Settings& settings, Request request, const std::stop_token& stop) {
  for (int hop = 0; hop <= max_redirects; ++hop) {
    Exchange exchange(settings, request, stop);
    Response response = exchange.perform();
    const std::string next = exchange.redirect();
    if (next.empty()) {
      require_success(response, exchange.origin());
      return response;
    }
    if (request.kind == Request::Kind::head && response.headers.contains("x-linked-etag")) {
      return response;
    }
    if (exchange.origin().starts_with("https:") && !origin_of(next).starts_with("https:")) {
      throw Error(fmt::format("{} redirects to plain HTTP", exchange.origin()));
    }
    request.url = next;
  }
  throw Error(fmt::format("more than {} redirects", max_redirects));
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Http::Http(Settings settings, std::stop_token stop)
    : settings_(std::move(settings)), stop_(std::move(stop)) {}

std::string Http::get(const std::string& path) const {
  std::string document;
  const auto append = [&](const Response& /*response*/, std::string_view bytes) {
    document += bytes;
    if (document.size() > max_document_size) throw Error("the hub's answer is over 16 MiB");
  };
  send(settings_, {Request::Kind::document, settings_.endpoint + path, 0, append}, stop_);
  return document;
}

Response Http::head(const std::string& path) const {
  return send(settings_, {Request::Kind::head, settings_.endpoint + path}, stop_);
}

void Http::stream(const std::string& path, std::uint64_t offset, const OnBody& on_body) const {
  send(settings_, {Request::Kind::stream, settings_.endpoint + path, offset, on_body}, stop_);
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char byte : path) {
    const bool is_plain = cli::is_alphanumeric(byte) || cli::is_one_of(byte, "/-._");
    escaped +=
        is_plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
  }
  return escaped;
}

}  // namespace carat::hub
