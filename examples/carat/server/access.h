#pragma once

#include <optional>
#include <string>

#include "examples/carat/server/exchange.h"

namespace carat::serve {

/// Who may use the server.
struct Access {
  /// Bound to a loopback address. Any web page could still have the user's browser send it
  /// requests, so those must come from, and be addressed to, this machine by name.
  bool is_local = true;
  std::optional<std::string> api_key;

  /// Throws HttpError, or lets the request in. It needs no body.
  void admit(Exchange& exchange) const;
};

}  // namespace carat::serve
