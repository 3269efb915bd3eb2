#pragma once

#include <string>
#include <string_view>

namespace carat::cli {

/// Turns a text file as any system saves it (UTF-8, or UTF-16 with a byte order mark; LF or CRLF)
/// into plain UTF-8 with LF. Anything else is an error that calls the file `name`.
std::string decode_text(std::string_view bytes, std::string_view name);

/// Turns CRLF, and CR alone, into LF.
std::string unify_newlines(std::string_view text);

}  // namespace carat::cli
