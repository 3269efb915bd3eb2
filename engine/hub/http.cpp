#include "engine/hub/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <utility>

#include "engine/hub/text.h"

namespace carat::hub {
namespace {

constexpr long connect_seconds = 5;  // how long a machine with no network takes to say so
constexpr int max_redirects = 10;
constexpr std::size_t max_document_size = 16 << 20;  // listings of 100,000 files fit
constexpr std::size_t max_headers = 256;

// As in huggingface_hub, the pauses before the retries are 1, 2, 4, 8 and 8 seconds.
constexpr int max_retries = 5;
constexpr std::uint64_t max_backoff_seconds = 8;
/// The longest pause that a server may ask for. The hub's rate limits reset every five minutes.
constexpr std::uint64_t max_asked_seconds = 900;

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

/// Returns the scheme, host and port, which decide who may see the token.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const CurlText owner(text, curl_free);
    return lower_case(text != nullptr ? text : "");
  };
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") {
    throw Error(fmt::format("expected an http or https address, found \"{}\"", url));
  }
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

struct HttpRequest {
  enum class Kind { document, head, stream };

  Kind kind;
  std::string url;
  std::string range = {};
  Http::OnBody on_body = {};
};

/// One request and its response, with no redirect followed.
class Transfer {
 public:
  Transfer(const Settings& settings, const HttpRequest& request, std::stop_token stop)
      : request_(request), stop_(std::move(stop)) {
    if (!curl_) throw Error("cannot start libcurl");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, "carat/" CARAT_VERSION);
    set(CURLOPT_NOBODY, request.kind == HttpRequest::Kind::head ? 1L : 0L);
    if (!request.range.empty()) set(CURLOPT_RANGE, request.range.c_str());
    if (!settings.certificates.empty()) set(CURLOPT_CAINFO, settings.certificates.c_str());
    if (!settings.token.empty() && origin() == origin_of(settings.endpoint)) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }
    set_timeouts(settings);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_HEADERFUNCTION, &deliver<&Transfer::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &deliver<&Transfer::take_body>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &is_stopped);
    set(CURLOPT_XFERINFODATA, this);
  }

  HttpResponse perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (stop_.stop_requested()) throw Error("the download was stopped; the next try resumes it");
    if (code == CURLE_OK || has_enough_) return response_;
    const char* reason = message_.front() != '\0' ? message_.data() : curl_easy_strerror(code);
    const bool was_dropped = code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR ||
                             code == CURLE_SEND_ERROR || response_.status != 0;
    throw TransientError(fmt::format("{}: {}", origin(), reason), was_dropped);
  }

  /// Returns the URL that the response redirects to, or an empty string.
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
    if (request_.kind == HttpRequest::Kind::stream) {
      set(CURLOPT_LOW_SPEED_LIMIT, 1L);
      set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(settings.stall_timeout.count()));
    } else {
      set(CURLOPT_TIMEOUT, static_cast<long>(settings.metadata_timeout.count()));
    }
  }

  /// Exceptions must not unwind through libcurl, so `perform` throws them afterwards.
  template <void (Transfer::*Take)(std::string_view)>
  static std::size_t deliver(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    try {
      (self.*Take)({data, size});
      return self.has_enough_ ? 0 : size;
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  /// libcurl calls this at least once a second, however silent the server is.
  static int is_stopped(void* context, curl_off_t /*due*/, curl_off_t /*received*/,
                        curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    return static_cast<Transfer*>(context)->stop_.stop_requested() ? 1 : 0;
  }

  void take_header(std::string_view line) {
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos || response_.headers.size() >= max_headers) return;
    response_.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }

  void take_body(std::string_view bytes) {
    if (response_.status / 100 == 2) has_enough_ = !request_.on_body(response_, bytes);
  }

  const HttpRequest& request_;
  std::stop_token stop_;
  std::string origin_ = origin_of(request_.url);
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::array<char, CURL_ERROR_SIZE> message_{};
  HttpResponse response_;
  bool has_enough_ = false;  ///< the receiver wants no more of the body
  std::exception_ptr failure_;
};

/// Returns the pause that a refusal asks for: `RateLimit: "api";r=0;t=55` or `Retry-After: 55`.
std::optional<std::uint64_t> asked_pause(const HttpResponse& response) {
  std::string limit = response.header("ratelimit") + ";";
  std::erase(limit, ' ');
  const auto parameter = [&](const std::string& name) -> std::optional<std::uint64_t> {
    const std::size_t at = limit.find(";" + name + "=");
    if (at == std::string::npos) return std::nullopt;
    const std::string_view value = std::string_view(limit).substr(at + name.size() + 2);
    return to_number<std::uint64_t>(value.substr(0, value.find_first_of(";,")));
  };
  if (response.status == 429 && parameter("r") == 0U && parameter("t")) return parameter("t");
  return to_number<std::uint64_t>(response.header("retry-after"));
}

void require_success(const HttpResponse& response, const std::string& origin) {
  const long status = response.status;
  if (status / 100 == 2) return;
  std::string message = fmt::format("{} answered HTTP {}", origin, status);
  if (const std::string reason = response.header("x-error-message"); !reason.empty()) {
    message += fmt::format(" ({})", reason.substr(0, 200));
  }
  if (status == 408 || status == 429 || status >= 500)
    throw TransientError(message, true, asked_pause(response));
  if (status == 401 || status == 403 || status == 404) {
    message += "; check the name, and set HF_TOKEN if the repository is private or gated";
  }
  throw Error(message);
}

/// Makes one attempt at a request, following redirects.
HttpResponse send(const Settings& settings, HttpRequest request, const std::stop_token& stop) {
  for (int hop = 0; hop <= max_redirects; ++hop) {
    Transfer transfer(settings, request, stop);
    HttpResponse response = transfer.perform();
    const std::string next = transfer.redirect();
    if (next.empty()) {
      require_success(response, transfer.origin());
      return response;
    }
    if (request.kind == HttpRequest::Kind::head && response.headers.contains("x-linked-etag")) {
      return response;
    }
    if (transfer.origin().starts_with("https:") && !origin_of(next).starts_with("https:")) {
      throw Error(fmt::format("{} redirects to plain HTTP", transfer.origin()));
    }
    request.url = next;
  }
  throw Error(fmt::format("more than {} redirects", max_redirects));
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Http::Http(Settings settings, Callbacks callbacks)
    : settings_(std::move(settings)), callbacks_(std::move(callbacks)) {}

std::string Http::get(const std::string& path) {
  std::string document;
  const auto append = [&](const HttpResponse& /*response*/, std::string_view bytes) {
    document += bytes;
    if (document.size() > max_document_size) throw Error("the hub's answer is over 16 MiB");
    return true;
  };
  with_retries([&] {
    document.clear();
    send(settings_, {HttpRequest::Kind::document, settings_.endpoint + path, "", append},
         callbacks_.stop);
  });
  return document;
}

HttpResponse Http::head(const std::string& path) {
  HttpResponse response;
  with_retries([&] {
    response =
        send(settings_, {HttpRequest::Kind::head, settings_.endpoint + path}, callbacks_.stop);
  });
  return response;
}

HttpResponse Http::stream(const std::string& path, const std::string& range,
                          const OnBody& on_body) const {
  return send(settings_, {HttpRequest::Kind::stream, settings_.endpoint + path, range, on_body},
              callbacks_.stop);
}

void Http::with_retries(const std::function<void()>& attempt,
                        const std::function<bool()>& got_further) {
  for (int failures = 0;;) {
    try {
      attempt();
      is_online_ = true;
      return;
    } catch (const TransientError& error) {
      is_online_ = is_online_ || error.reached_server;
      failures = got_further && got_further() ? 0 : failures + 1;
      if (!is_online_ || failures > max_retries) throw;
      if (error.asked_seconds > max_asked_seconds) {
        throw TransientError(fmt::format("{}, and asks for a pause of {} s; try again later",
                                         error.what(), error.asked_seconds.value_or(0)));
      }
      // A server rounds its pause to whole seconds, perhaps downwards.
      const std::uint64_t seconds =
          error.asked_seconds ? *error.asked_seconds + 1
                              : std::min(std::uint64_t{1} << failures >> 1, max_backoff_seconds);
      const std::string when = seconds > 0 ? fmt::format(" in {} s", seconds) : "";
      notify(callbacks_, fmt::format("{}; trying again{}", error.what(), when));
      pause(std::chrono::seconds(seconds), callbacks_.stop);
    }
  }
}

std::string escape_path(const std::filesystem::path& path) {
  std::string escaped;
  for (const std::filesystem::path& part : path.relative_path()) {
    const CurlText text(curl_easy_escape(nullptr, part.c_str(), 0), curl_free);
    if (!text) throw std::bad_alloc();
    escaped += fmt::format("/{}", text.get());
  }
  return escaped;
}

}  // namespace carat::hub
