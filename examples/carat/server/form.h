// Reads a body of the type multipart/form-data (RFC 7578), which is how a file is uploaded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace carat::serve {

struct FormPart {
  std::string name;
  bool is_file = false;      ///< whether it has a file name
  std::string_view content;  ///< points into the body
};

/// Returns the parts in order. Throws an HttpError for another type of body, or a malformed one.
std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body);

}  // namespace carat::serve
