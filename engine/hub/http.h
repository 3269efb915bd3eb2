// HTTP requests to the hub through libcurl, with huggingface_hub's retries.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "engine/hub/hub.h"
#include "engine/hub/system.h"

namespace carat::hub {

/// A failure that another attempt may not meet: a lost connection or an overloaded server.
struct TransientError : Error {
  explicit TransientError(const std::string& message, bool reached = true,
                          std::optional<std::uint64_t> seconds = {})
      : Error(message), reached_server(reached), asked_seconds(seconds) {}

  bool reached_server;
  std::optional<std::uint64_t> asked_seconds;  ///< the pause that the server asked for
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< by lower-case name

  /// Returns an empty string if the header is absent.
  std::string header(const std::string& name) const;
};

/// Requests for paths under the endpoint. They follow redirects, send the token only to the
/// endpoint's origin, and throw for any status but success.
class Http {
 public:
  /// Receives a piece of the body, and returns whether it wants more. It may throw.
  using OnBody = std::function<bool(const HttpResponse& response, std::string_view bytes)>;

  Http(Settings settings, Callbacks callbacks);

  /// Gets a document of at most 16 MiB, with retries.
  std::string get(const std::string& path);

  /// Sends HEAD, with retries. It does not follow a redirect to the hub's file storage, since it is
  /// the redirect that describes the file.
  HttpResponse head(const std::string& path);

  /// Makes one attempt to get a byte range such as "0-99" or "100-", or with "" the whole file. The
  /// server may ignore the range.
  HttpResponse stream(const std::string& path, const std::string& range,
                      const OnBody& on_body) const;

  /// Repeats `attempt` after a TransientError, with exponential backoff or the pause that the
  /// server asks for. The count of failures starts again whenever `got_further` returns true. There
  /// is no retry until a server has been reached, so that a machine that is offline fails at once.
  void with_retries(const std::function<void()>& attempt,
                    const std::function<bool()>& got_further = {});

  const Callbacks& callbacks() const { return callbacks_; }

 private:
  Settings settings_;
  Callbacks callbacks_;
  bool is_online_ = false;
};

/// Percent-encodes each part of a path, and puts a slash before it.
std::string escape_path(const std::filesystem::path& path);

}  // namespace carat::hub
