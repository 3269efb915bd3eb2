#include "examples/carat/server/page/page.h"

#include <string>
#include <string_view>

namespace carat::serve {
namespace {

struct PageFile {
  std::string_view name;
  const char* content;
};

constexpr PageFile page_files[] = {
#include "page_files.inc"
};

/// The page may load only its own files and talk only to this server. Trusted Types make it an
/// error to turn any string into HTML, so a model's output cannot become markup even by mistake.
constexpr std::string_view content_security_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "media-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const PageFile* find_page_file(std::string_view path) {
  for (const PageFile& file : page_files) {
    if (path == (file.name == "index.html" ? "/" : "/page/" + std::string(file.name))) return &file;
  }
  return nullptr;
}

std::string_view page_file_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "text/javascript; charset=utf-8";
}

}  // namespace

bool asks_for_page(const HttpExchange& exchange) {
  return (exchange.method == "GET" || exchange.method == "HEAD") &&
         find_page_file(exchange.path) != nullptr;
}

void respond_with_page(HttpExchange& exchange) {
  const PageFile& file = *find_page_file(exchange.path);
  exchange.content = file.content;
  exchange.content_type = page_file_type(file.name);
  exchange.response_headers["Content-Security-Policy"] = content_security_policy;
  exchange.response_headers["X-Content-Type-Options"] = "nosniff";
  exchange.response_headers["Referrer-Policy"] = "no-referrer";
  // The next program on this port may be another version of carat.
  exchange.response_headers["Cache-Control"] = "no-cache";
}

}  // namespace carat::serve
