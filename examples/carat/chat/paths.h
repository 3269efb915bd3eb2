// Paths as people give them at the prompt: typed, pasted, dropped or completed with Tab.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace carat::cli {

/// Returns the file meant by a path that was typed, pasted or dropped on a terminal. The text is
/// tried as it is, and then with a shell's quotes, backslashes and ~, or as a file:// URL. Throws
/// if it names something other than a file, such as a folder, or a pipe that could block for ever.
std::filesystem::path typed_path(std::string_view text);

/// Returns the names that could take the place of what follows the last slash, in order. A folder's
/// name ends in a slash. As in a shell, hidden files are offered only after a dot.
std::vector<std::string> complete_path(std::string_view text);

}  // namespace carat::cli
