#include "examples/carat/chat/line_editor.h"

#include <fmt/format.h>
#include <langinfo.h>

#include <cerrno>
#include <clocale>

#include "carat/error.h"
#include "examples/carat/chat/text_file.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/unicode.h"

namespace carat::cli {
namespace {

constexpr int history_size = 1000;
constexpr const char* paste_marks_on = "\x1b[?2004h";
constexpr const char* paste_marks_off = "\x1b[?2004l";
constexpr char invisible = '\1';  // encloses a part of the prompt that takes no room

/// libedit drops what the locale cannot spell, and containers often have no locale set.
void use_utf8_locale() {
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
}

/// Runs at the terminal's mark for the start of a paste, and takes all up to the mark for its end.
unsigned char insert_paste(EditLine* editor, int /*key*/) {
  constexpr std::string_view end_mark = "\x1b[201~";
  std::string pasted;
  for (wchar_t key = 0; !pasted.ends_with(end_mark); append_utf8(pasted, key)) {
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

}  // namespace

LineEditor::LineEditor() : screen_(is_terminal(stdout) ? stdout : stderr) {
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
  if (is_smart_terminal(screen_)) std::fputs(paste_marks_off, screen_);
}

std::optional<std::string> LineEditor::read(std::string_view prompt) {
  // As part of the prompt it is sent again after Ctrl-Z, when the shell has turned the marks off.
  prompt_ = is_smart_terminal(screen_)
                ? fmt::format("{0}{1}{0}{2}", invisible, paste_marks_on, prompt)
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

char* LineEditor::prompt_of(EditLine* editor) {
  void* self = nullptr;
  el_get(editor, EL_CLIENTDATA, &self);
  return static_cast<LineEditor*>(self)->prompt_.data();
}

void LineEditor::bind_keys() {
  EditLine* editor = editor_.get();
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_ADDFN, "carat-paste", "Insert pasted text", insert_paste);
  el_set(editor, EL_ADDFN, "carat-newline", "Start another line", insert_newline);
  const auto bind = [&](const char* keys, const char* action) {
    el_set(editor, EL_BIND, keys, action, nullptr);
  };
  bind("\\e[200~", "carat-paste");
  bind("\\e\\r", "carat-newline");
  bind("^R", "em-inc-search-prev");
  bind("^W", "ed-delete-prev-word");
  bind("\\e[3~", "ed-delete-next-char");
  bind("\\e[1;5C", "em-next-word");
  bind("\\e[1;5D", "ed-prev-word");
}

}  // namespace carat::cli
