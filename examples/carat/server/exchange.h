// One HTTP request and its response, free of the HTTP library's types.
#pragma once

#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "carat/error.h"

namespace carat::serve {

struct Exchange {
  /// Returns false once the client is gone.
  using Send = std::function<bool(std::string_view bytes)>;

  std::string method;
  std::string path;
  /// Empty if there is no such header.
  std::function<std::string(const char* name)> header;
  std::string body = {};
  std::stop_token gone = {};  ///< is stopped when the client hangs up

  int status = 200;
  std::map<std::string, std::string> response_headers = {};
  std::string content_type = "application/json";
  std::string content = {};
  /// If set, it is called once the headers are sent, and writes the content piece by piece.
  std::function<void(const Send&)> stream = {};
};

class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message, std::string parameter = {})
      : Error(message), status(status), parameter(std::move(parameter)) {}

  int status;
  std::string parameter;  ///< the field of the request that is at fault
};

}  // namespace carat::serve
