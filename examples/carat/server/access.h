#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "examples/carat/server/http.h"

namespace carat::serve {

/// Decides who may use the server, and adds the CORS headers.
struct AccessPolicy {
  /// Whether the server is bound to a loopback address. Any web page could still make the user's
  /// browser send it requests, so their Host and Origin headers must name this machine.
  bool is_loopback = true;
  std::optional<std::string> api_key;
  // What is allowed besides, in normal form. A "*" allows anything.
  std::vector<std::string> hosts;
  std::vector<std::string> origins;

  /// Throws an HttpError to refuse the request. It does not look at the body.
  void admit(HttpExchange& exchange) const;
};

// These turn what a user typed into the form that AccessPolicy compares, or throw an Error.
std::string normalize_host(std::string_view host);
std::string normalize_origin(std::string_view origin);

}  // namespace carat::serve
