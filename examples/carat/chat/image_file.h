#pragma once

#include <filesystem>
#include <string_view>

#include "carat/image.h"

namespace carat::cli {

/// Reads and decodes a file. Errors name it.
Image read_image(const std::filesystem::path& file, int budget);

/// The file meant by a path that was typed, pasted or dropped on a terminal: as it is, or else
/// with a shell's quotes, backslashes and ~, or as a file:// address.
std::filesystem::path typed_path(std::string_view text);

}  // namespace carat::cli
