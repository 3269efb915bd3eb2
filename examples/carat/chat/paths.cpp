#include "examples/carat/chat/paths.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "carat/error.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// Removes the quotes and backslashes that a shell would.
std::string unquoted(std::string_view text) {
  std::string plain;
  char quote = '\0';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\' && quote != '\'' && at + 1 < text.size()) {
      plain += text[++at];
    } else if (c == quote || (quote == '\0' && is_one_of(c, "'\""))) {
      quote = c == quote ? '\0' : c;
    } else {
      plain += c;
    }
  }
  return quote == '\0' ? plain : std::string(text);  // a lone quote is an apostrophe
}

std::string percent_decoded(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl_easy_unescape(nullptr, text.c_str(), 0, nullptr), curl_free);
  return plain ? plain.get() : text;
}

std::string with_home(std::string_view path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || !path.starts_with("~/")) return std::string(path);
  return home + std::string(path.substr(1));
}

std::filesystem::path resolve_typed_path(std::string_view text) {
  std::error_code unreadable;
  if (std::filesystem::exists(with_home(text), unreadable)) return with_home(text);
  constexpr std::string_view scheme = "file://";
  const std::string path = unquoted(text);
  return path.starts_with(scheme) ? percent_decoded(path.substr(scheme.size())) : with_home(path);
}

}  // namespace

std::filesystem::path typed_path(std::string_view text) {
  std::filesystem::path path = resolve_typed_path(text);
  std::error_code unreadable;
  const std::filesystem::file_status status = std::filesystem::status(path, unreadable);
  if (exists(status) && !is_regular_file(status))
    throw Error(fmt::format("{} is not a regular file", path.string()));
  return path;
}

std::vector<std::string> complete_path(std::string_view text) {
  const std::size_t name_start = text.rfind('/') + 1;  // 0 if there is no slash
  const std::string_view start = text.substr(name_start);
  const std::filesystem::path folder =
      name_start == 0 ? "." : resolve_typed_path(text.substr(0, name_start));
  std::vector<std::string> names;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry(folder, unreadable), end; entry != end;
       entry.increment(unreadable)) {
    const std::string name = entry->path().filename().string();
    const bool is_hidden = name.starts_with('.') && start.empty();
    const bool can_be_typed = printable_line(name) == name;
    if (name.starts_with(start) && !is_hidden && can_be_typed)
      names.push_back(entry->is_directory(unreadable) ? name + '/' : name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace carat::cli
