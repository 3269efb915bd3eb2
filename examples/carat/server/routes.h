#pragma once

#include <exception>

#include "examples/carat/server/http.h"
#include "examples/carat/server/inference.h"

namespace carat::serve {

/// Hands a request to its route. Throws for a request that gets an error.
void respond(ServedModel& served, HttpExchange& exchange);

void respond_with_error(HttpExchange& exchange, const std::exception& error);

}  // namespace carat::serve
