// Input from the person at the terminal: edited lines, and Ctrl-C.
#pragma once

#include <histedit.h>

#include <csignal>
#include <cstdio>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace carat::cli {

/// The words that the text before the cursor could end in.
struct Completions {
  std::size_t typed = 0;           ///< how many of each word's first bytes are there already
  std::vector<std::string> words;  ///< sorted
};

/// Reads messages at the terminal, with editing, history and completion. A pasted block is one
/// message, however many lines it has. If stdin is no terminal, each of its lines is a message.
class LineEditor {
 public:
  /// Takes the text before the cursor, and returns nullopt where Tab should only insert a tab.
  using Complete = std::optional<Completions> (*)(std::string_view);

  explicit LineEditor(Complete complete);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Returns an empty line for Ctrl-C, and nullopt for Ctrl-D.
  std::optional<std::string> read(std::string_view prompt);

  /// Adds a line to those that the up arrow brings back.
  void remember(const std::string& line);

 private:
  static LineEditor& owner_of(EditLine* editor);
  static char* prompt_of(EditLine* editor);
  static unsigned char on_tab(EditLine* editor, int key);
  void bind_keys();

  Complete complete_;
  std::FILE* screen_;
  std::string prompt_;
  std::unique_ptr<History, decltype(&history_end)> history_{nullptr, history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
};

/// Makes the controlling terminal stdin, after piped input has been read to its end.
void reopen_terminal();

/// Installs a SIGINT handler, or SIG_IGN, for as long as it lives.
class InterruptHandler {
 public:
  explicit InterruptHandler(void (*handler)(int));
  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;
  ~InterruptHandler();

 private:
  struct sigaction previous_ = {};
};

/// Turns Ctrl-C into a stop request for as long as it lives. Only one may live at a time.
class StopOnInterrupt {
 public:
  StopOnInterrupt();

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  InterruptHandler handler_;
  std::jthread relay_;
};

}  // namespace carat::cli
