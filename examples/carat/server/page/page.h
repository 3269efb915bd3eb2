// The chat page at `/`. Its files are in this folder, and are built into the program.
#pragma once

#include "examples/carat/server/http.h"

namespace carat::serve {

/// Whether the request is for one of the page's files. They hold no secret, so they need no API
/// key: the page itself asks for that.
bool asks_for_page(const HttpExchange& exchange);

/// Answers a request for which `asks_for_page` is true.
void respond_with_page(HttpExchange& exchange);

}  // namespace carat::serve
