#pragma once

#include <histedit.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace carat::cli {

/// Reads messages at the terminal, with editing and history. A pasted block is one message, however
/// many lines it has.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Gives an empty line for Ctrl-C, and nothing for Ctrl-D.
  std::optional<std::string> read(std::string_view prompt);

  /// Adds a line to those that the up arrow brings back.
  void remember(const std::string& line);

 private:
  static char* prompt_of(EditLine* editor);
  void bind_keys();

  std::FILE* screen_;
  std::string prompt_;
  std::unique_ptr<History, decltype(&history_end)> history_{nullptr, history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
};

}  // namespace carat::cli
