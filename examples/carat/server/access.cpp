#include "examples/carat/server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include "examples/carat/cli/strings.h"

namespace carat::serve {
namespace {

/// Takes a host with an optional port.
bool names_this_machine(std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  if (colon != std::string_view::npos && cli::to_number<int>(authority.substr(colon + 1)))
    authority = authority.substr(0, colon);
  const std::string host = cli::lower_case(authority);
  in_addr address = {};
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && inet_pton(AF_INET, host.c_str(), &address) == 1);
}

bool is_local_origin(std::string_view origin) {
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (origin.starts_with(scheme)) return names_this_machine(origin.substr(scheme.size()));
  }
  return false;
}

bool has_bearer_token(std::string_view authorization, std::string_view key) {
  constexpr std::string_view scheme = "bearer ";
  if (cli::lower_case(authorization.substr(0, scheme.size())) != scheme) return false;
  const std::string_view given = cli::trim(authorization.substr(scheme.size()));
  return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
}

}  // namespace

void AccessPolicy::admit(HttpExchange& exchange) const {
  const std::string host = exchange.header("host");
  const std::string origin = exchange.header("origin");
  if (is_loopback && !host.empty() && !names_this_machine(host))
    throw HttpError(403, "the Host header must be localhost or a loopback address");
  if (is_loopback && !origin.empty() && !is_local_origin(origin))
    throw HttpError(403, "the Origin header must be localhost or a loopback address");

  if (is_local_origin(origin)) {
    exchange.response_headers["Access-Control-Allow-Origin"] = origin;
    exchange.response_headers["Access-Control-Allow-Headers"] = "*, Authorization";
    exchange.response_headers["Vary"] = "Origin";
  }
  // Neither a proxy's health check nor a browser's preflight carries a key.
  if (!api_key || exchange.path == "/health" || exchange.method == "OPTIONS") return;
  if (has_bearer_token(exchange.header("authorization"), *api_key)) return;
  exchange.response_headers["WWW-Authenticate"] = "Bearer";
  throw HttpError(401, "the API key is missing or wrong: send 'Authorization: Bearer KEY'");
}

}  // namespace carat::serve
