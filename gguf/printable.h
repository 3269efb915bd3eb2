#pragma once

#include <string>
#include <string_view>

namespace carat::gguf {

/// A string from a file, made fit for a message: short, and with every byte that is not visible
/// ASCII written as \xNN, so that it cannot steer a terminal.
std::string printable(std::string_view text);

}  // namespace carat::gguf
