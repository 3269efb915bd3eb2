#pragma once

#include <string>
#include <string_view>

namespace carat::gguf {

/// What a file that does not begin with "GGUF" is instead, and where it helps, what to do about it.
std::string identify(std::string_view bytes);

}  // namespace carat::gguf
