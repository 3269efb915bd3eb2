// Boost.Beast has no multipart parser. This file finds the boundaries, and leaves the headers'
// parameters, with their quoting, to Beast.
#include "examples/carat/server/form.h"

#include <fmt/format.h>

#include <boost/beast/http/rfc7230.hpp>
#include <optional>

#include "examples/carat/cli/strings.h"
#include "examples/carat/server/http.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

constexpr std::string_view crlf = "\r\n";
constexpr std::size_t max_boundary_bytes = 70;  // as in RFC 2046

[[noreturn]] void refuse_form(std::string_view problem) {
  throw HttpError(400, fmt::format("the body is not a valid form: {}", problem));
}

/// Returns a parameter of a header whose value is such as `form-data; name="file"`.
std::optional<std::string> header_parameter(std::string_view value, std::string_view name) {
  value.remove_prefix(std::min(value.find(';'), value.size()));
  for (const auto& [key, text] : boost::beast::http::param_list({value.data(), value.size()})) {
    if (cli::lower_case({key.data(), key.size()}) == name)
      return std::string(text.data(), text.size());
  }
  return std::nullopt;
}

/// `text` is all that lies between two boundaries, and so begins with the end of a line.
FormPart parse_form_part(std::string_view text) {
  constexpr std::string_view blank_line = "\r\n\r\n";
  constexpr std::string_view label = "\r\ncontent-disposition:";
  const std::size_t headers_end = text.substr(0, limits::header_bytes).find(blank_line);
  if (headers_end == std::string_view::npos) refuse_form("a part's headers do not end");
  const std::string_view headers = text.substr(0, headers_end);
  const std::size_t at = cli::lower_case(headers).find(label);
  std::string_view disposition = at == std::string::npos ? "" : headers.substr(at + label.size());
  disposition = disposition.substr(0, disposition.find(crlf));

  std::optional<std::string> name = header_parameter(disposition, "name");
  if (!name) refuse_form("a part has no name");
  const bool is_file =
      header_parameter(disposition, "filename") || header_parameter(disposition, "filename*");
  return {std::move(*name), is_file, text.substr(headers_end + blank_line.size())};
}

}  // namespace

std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body) {
  if (!cli::lower_case(content_type).starts_with("multipart/form-data"))
    throw HttpError(415, "Content-Type: expected multipart/form-data, as `curl -F` sends");
  const std::string boundary = header_parameter(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > max_boundary_bytes) {
    throw HttpError(400, fmt::format("Content-Type: expected a boundary of 1 to {} characters",
                                     max_boundary_bytes));
  }

  const std::string delimiter = "\r\n--" + boundary;
  const auto take_until_delimiter = [&] {
    const std::size_t end = body.find(delimiter);
    if (end == std::string_view::npos) refuse_form("it is cut short, or has another boundary");
    return std::exchange(body, body.substr(end + delimiter.size())).substr(0, end);
  };
  // The first boundary follows the end of a line only if there is a preamble.
  if (const std::string first = "--" + boundary; body.starts_with(first)) {
    body.remove_prefix(first.size());
  } else {
    take_until_delimiter();
  }
  std::vector<FormPart> parts;
  while (!body.starts_with("--")) {
    if (parts.size() == limits::form_parts)
      throw HttpError(400, fmt::format("the form has more than {} parts", limits::form_parts));
    parts.push_back(parse_form_part(take_until_delimiter()));
  }
  return parts;
}

}  // namespace carat::serve
