#include "examples/carat/chat/keyboard.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <langinfo.h>
#include <utf8.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <clocale>
#include <condition_variable>
#include <cstring>
#include <iostream>
#include <iterator>
#include <mutex>

#include "carat/error.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

constexpr int history_size = 1000;
constexpr std::size_t max_listed_completions = 100;
constexpr const char* bracketed_paste_on = "\x1b[?2004h";
constexpr const char* bracketed_paste_off = "\x1b[?2004l";
constexpr char invisible = '\1';  // encloses a part of the prompt that takes no room

/// libedit drops characters that the locale cannot encode, and containers often have no locale set.
void use_utf8_locale() {
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
}

/// Runs at the start of a bracketed paste, and inserts everything up to its end.
unsigned char insert_paste(EditLine* editor, int /*key*/) {
  constexpr std::string_view end_mark = "\x1b[201~";
  std::string pasted;
  for (wchar_t key = 0; !pasted.ends_with(end_mark);
       utf8::unchecked::append(key, std::back_inserter(pasted))) {
    if (el_wgetc(editor, &key) != 1) return CC_ERROR;
  }
  pasted.resize(pasted.size() - end_mark.size());
  std::erase(pasted, '\0');
  el_insertstr(editor, unify_newlines(pasted).c_str());
  return CC_REFRESH;
}

unsigned char insert_newline(EditLine* editor, int /*key*/) {
  el_insertstr(editor, "\n");
  return CC_REFRESH;
}

/// Returns the whole characters that all of the sorted words begin with.
std::string common_start(const std::vector<std::string>& words) {
  const std::string& first = words.front();
  const auto shared_end = std::ranges::mismatch(first, words.back()).in1;
  return {first.begin(), utf8::find_invalid(first.begin(), shared_end)};
}

std::string list_completions(std::vector<std::string> words) {
  if (const std::size_t count = words.size(); count > max_listed_completions) {
    words.resize(max_listed_completions);
    words.push_back(fmt::format("and {} more", count - max_listed_completions));
  }
  return fmt::format("\n{}\n", fmt::join(words, "  "));
}

/// libedit would drop the bytes that are not UTF-8, without a word.
std::optional<std::string> read_piped_line() {
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  require_utf8(line, "a line of standard input");
  return decode_text(line, "standard input");
}

constexpr std::chrono::milliseconds poll_interval(20);  // too short to notice

std::atomic<bool> interrupted = false;

void note_interrupt(int /*signal*/) { interrupted = true; }

/// A stop request runs callbacks, which a signal handler may not do, so a thread makes it.
void relay(const std::stop_token& finished, std::stop_source* source) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never_notified;
  while (!finished.stop_requested()) {
    if (never_notified.wait_for(lock, finished, poll_interval, [] { return interrupted.load(); })) {
      interrupted = false;
      source->request_stop();
    }
  }
}

}  // namespace

LineEditor::LineEditor(Complete complete)
    : complete_(complete), screen_(is_terminal(stdout) ? stdout : stderr) {
  use_utf8_locale();
  history_.reset(history_init());
  editor_.reset(el_init("carat", stdin, screen_, stderr));
  if (!history_ || !editor_) throw Error("cannot start the line editor");

  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, history_size);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_CLIENTDATA, this);
  el_set(editor_.get(), EL_PROMPT_ESC, prompt_of, invisible);
  el_set(editor_.get(), EL_SIGNAL, 1);
  // By default it swaps CR and LF, which would double the line ends of a paste that has both.
  el_set(editor_.get(), EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);
  bind_keys();
}

LineEditor::~LineEditor() {
  if (is_smart_terminal(screen_)) std::fputs(bracketed_paste_off, screen_);
}

std::optional<std::string> LineEditor::read(std::string_view prompt) {
  if (!is_terminal(stdin)) return read_piped_line();
  // The shell turns bracketed paste off at Ctrl-Z. As part of the prompt, it is turned on again.
  prompt_ = is_smart_terminal(screen_)
                ? fmt::format("{0}{1}{0}{2}", invisible, bracketed_paste_on, prompt)
                : std::string(prompt);
  int count = 0;
  errno = 0;
  const char* typed = el_gets(editor_.get(), &count);
  if (typed == nullptr) {
    const bool interrupted = count < 0 && errno == EINTR;
    write(screen_, "\n");
    return interrupted ? std::optional<std::string>("") : std::nullopt;
  }
  std::string line = typed;
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

void LineEditor::remember(const std::string& line) {
  HistEvent event;
  history(history_.get(), &event, H_ENTER, line.c_str());
}

LineEditor& LineEditor::owner_of(EditLine* editor) {
  void* self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return *static_cast<LineEditor*>(self);
}

char* LineEditor::prompt_of(EditLine* editor) { return owner_of(editor).prompt_.data(); }

/// Inserts what all completions have in common. If that is nothing new, it lists them.
unsigned char LineEditor::on_tab(EditLine* editor, int /*key*/) {
  const LineEditor& self = owner_of(editor);
  const LineInfo& line = *el_line(editor);
  const std::optional<Completions> found = self.complete_({line.buffer, line.cursor});
  if (found && found->words.empty()) return CC_REFRESH_BEEP;
  const std::string addition = found ? common_start(found->words).substr(found->typed) : "\t";
  if (!addition.empty()) {
    el_insertstr(editor, addition.c_str());
  } else if (found->words.size() > 1) {
    std::fputs(list_completions(found->words).c_str(), self.screen_);
    return CC_REDISPLAY;
  }
  return CC_REFRESH;
}

void LineEditor::bind_keys() {
  EditLine* editor = editor_.get();
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_ADDFN, "carat-paste", "Insert pasted text", insert_paste);
  el_set(editor, EL_ADDFN, "carat-newline", "Start another line", insert_newline);
  el_set(editor, EL_ADDFN, "carat-complete", "Complete a command or a path", on_tab);
  const auto bind = [&](const char* keys, const char* action) {
    el_set(editor, EL_BIND, keys, action, nullptr);
  };
  bind("\\e[200~", "carat-paste");
  bind("\\e\\r", "carat-newline");
  bind("^I", "carat-complete");
  bind("^R", "em-inc-search-prev");
  bind("^W", "ed-delete-prev-word");
  bind("\\e[3~", "ed-delete-next-char");
  bind("\\e[1;5C", "em-next-word");
  bind("\\e[1;5D", "ed-prev-word");
}

void reopen_terminal() {
  if (std::freopen("/dev/tty", "r", stdin) == nullptr)
    throw Error(
        fmt::format("there is no terminal to read questions from: {}", std::strerror(errno)));
}

InterruptHandler::InterruptHandler(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
}

InterruptHandler::~InterruptHandler() { sigaction(SIGINT, &previous_, nullptr); }

StopOnInterrupt::StopOnInterrupt() : handler_(note_interrupt) {
  interrupted = false;
  relay_ = std::jthread(relay, &source_);
}

}  // namespace carat::cli
