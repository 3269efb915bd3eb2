#pragma once

#include <optional>
#include <string>

#include "examples/carat/server/http.h"

namespace carat::serve {

/// Decides who may use the server, and adds the CORS headers.
struct AccessPolicy {
  /// Whether the server is bound to a loopback address. Any web page could still make the user's
  /// browser send it requests, so their Host and Origin headers must name this machine.
  bool is_loopback = true;
  std::optional<std::string> api_key;

  /// Throws an HttpError to refuse the request. It does not look at the body.
  void admit(HttpExchange& exchange) const;
};

}  // namespace carat::serve
