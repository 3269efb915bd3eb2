#include "examples/carat/server/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "examples/carat/cli/strings.h"
#include "examples/carat/server/page/page.h"

namespace carat::serve {
namespace {

/// What containers call the machine that runs them. No public DNS server answers for these names.
constexpr std::string_view container_hosts[] = {"host.docker.internal", "gateway.docker.internal",
                                                "host.containers.internal", "host.lima.internal"};

/// The origins of editors and other desktop programs. A web page cannot have these schemes.
constexpr std::string_view desktop_schemes[] = {"app", "file", "tauri", "vscode-file",
                                                "vscode-webview"};

template <typename Names>
bool is_listed(const Names& names, std::string_view name) {
  return std::ranges::any_of(names, [&](std::string_view each) { return each == name; });
}

std::string_view without_port(std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  const bool has_port =
      colon != std::string_view::npos && cli::to_number<int>(authority.substr(colon + 1));
  return has_port ? authority.substr(0, colon) : authority;
}

/// Browsers resolve every name under `localhost` to a loopback address themselves.
bool names_this_machine(const std::string& host) {
  in_addr address = {};
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]" ||
         (host.starts_with("127.") && inet_pton(AF_INET, host.c_str(), &address) == 1);
}

/// The parts of `scheme://authority`. Both are empty if the text has another form.
struct OriginParts {
  explicit OriginParts(std::string_view origin) {
    const std::size_t separator = origin.find("://");
    if (separator == std::string_view::npos) return;
    scheme = origin.substr(0, separator);
    authority = origin.substr(separator + 3);
  }

  bool is_web() const { return scheme == "http" || scheme == "https"; }

  std::string scheme;
  std::string authority;
};

bool allows_host(const AccessPolicy& policy, const std::string& host) {
  return names_this_machine(host) || is_listed(container_hosts, host) ||
         is_listed(policy.hosts, host) || is_listed(policy.hosts, "*");
}

bool allows_origin(const AccessPolicy& policy, const std::string& origin) {
  const OriginParts parts(origin);
  return (parts.is_web() && names_this_machine(std::string(without_port(parts.authority)))) ||
         is_listed(desktop_schemes, parts.scheme) || is_listed(policy.origins, origin) ||
         is_listed(policy.origins, parts.scheme + "://*") || is_listed(policy.origins, "*");
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view scheme = "bearer ";
  if (cli::lower_case(authorization.substr(0, scheme.size())) != scheme) return {};
  return cli::trim(authorization.substr(scheme.size()));
}

bool is_key(std::string_view given, std::string_view key) {
  return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
}

}  // namespace

void AccessPolicy::admit(HttpExchange& exchange) const {
  const std::string authority = cli::lower_case(exchange.header("host"));
  const std::string host(without_port(authority));
  if (is_loopback && !authority.empty() && !allows_host(*this, host)) {
    throw HttpError(403, fmt::format("the Host header does not name this machine; to allow it, "
                                     "start the server with --allow-host {}",
                                     host));
  }

  const std::string origin = cli::lower_case(exchange.header("origin"));
  const bool is_own_page =
      OriginParts(origin).is_web() && OriginParts(origin).authority == authority;
  if (!origin.empty() && allows_origin(*this, origin)) {
    exchange.response_headers["Access-Control-Allow-Origin"] = exchange.header("origin");
    exchange.response_headers["Access-Control-Allow-Headers"] = "*, Authorization";
    exchange.response_headers["Vary"] = "Origin";
  } else if (is_loopback && !origin.empty() && !is_own_page) {
    throw HttpError(403, fmt::format("the Origin header is that of another site; to allow it, "
                                     "start the server with --allow-origin {}",
                                     origin));
  }

  // Neither a proxy's health check nor a browser's preflight carries a key.
  if (!api_key || exchange.path == "/health" || exchange.method == "OPTIONS") return;
  if (asks_for_page(exchange)) return;
  if (is_key(bearer_token(exchange.header("authorization")), *api_key)) return;
  if (is_key(exchange.header("x-api-key"), *api_key)) return;
  exchange.response_headers["WWW-Authenticate"] = "Bearer";
  throw HttpError(401,
                  "the API key is missing or wrong: send 'Authorization: Bearer KEY' or "
                  "'x-api-key: KEY'");
}

std::string normalize_host(std::string_view host) {
  std::string name = cli::lower_case(without_port(cli::trim(host)));
  if (name == "*" || (!name.empty() && name.find_first_of("/* ") == std::string::npos)) return name;
  throw Error(fmt::format("expected a name such as my-pc.local, or *, found \"{}\"", host));
}

std::string normalize_origin(std::string_view origin) {
  std::string text = cli::lower_case(cli::trim(origin));
  if (text == "*" || text == "null") return text;
  auto [scheme, authority] = OriginParts(text);
  if (authority.ends_with('/')) authority.pop_back();
  // A browser leaves out the scheme's default port.
  if (authority.ends_with(scheme == "https" ? ":443" : ":80"))
    authority.resize(authority.rfind(':'));
  const bool is_one_site =
      !authority.empty() && authority.find_first_of("/* ") == std::string::npos;
  if (!scheme.empty() && (is_one_site || authority == "*")) return scheme + "://" + authority;
  throw Error(fmt::format(
      "expected an origin such as https://chat.example.com, SCHEME://* or *, found \"{}\"",
      origin));
}

}  // namespace carat::serve
