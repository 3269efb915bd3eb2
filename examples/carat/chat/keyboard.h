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

namespace carat::cli {

/// Reads messages at the terminal, with editing and history. A pasted block is one message, however
/// many lines it has.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Returns an empty line for Ctrl-C, and nullopt for Ctrl-D.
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
