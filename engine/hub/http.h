#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include "carat/error.h"
#include "engine/hub/settings.h"

namespace carat::hub {

/// A failure that another attempt may not meet: a lost connection or an overloaded server.
class TransientError : public Error {
 public:
  using Error::Error;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< by lower-case name

  /// Empty if absent.
  std::string header(const std::string& name) const;
};

/// Requests for paths under the endpoint. They follow redirects, send the token to the endpoint's
/// origin alone, and throw for any status but success.
class Http {
 public:
  using OnBody = std::function<void(const Response& response, std::string_view bytes)>;

  /// Once `stop` is requested, requests throw.
  Http(Settings settings, std::stop_token stop);

  /// Gets a document of at most 16 MiB.
  std::string get(const std::string& path) const;

  /// Stops at a redirect to the hub's file storage, as it is the redirect that describes the file.
  Response head(const std::string& path) const;

  /// Asks for the bytes from `offset` on; the server may send them all. `on_body` may throw.
  void stream(const std::string& path, std::uint64_t offset, const OnBody& on_body) const;

  const std::stop_token& stop() const { return stop_; }

 private:
  Settings settings_;
  std::stop_token stop_;
};

/// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace carat::hub
