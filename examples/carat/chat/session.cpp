// The interactive conversation: its slash commands, and what happens when the context fills.
#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "examples/carat/chat/chat.h"
#include "examples/carat/chat/keyboard.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"

namespace carat::cli {
namespace {

constexpr std::string_view help = R"(/clear           forget the conversation
/image FILE      add an image to the next message; /image alone takes them off again
/regen           answer the last message again
/think [on|off]  let the model think before it answers
/help            show this
/exit            leave; so does Ctrl-D
Ctrl-C stops an answer. Alt-Enter starts another line. Up brings back earlier messages.
To send a message that looks like a command, begin it with a space.)";

void say(std::string_view text) { write(stderr, printable(text) + "\n"); }

/// A command is one line that starts with a slash and a word, so "/usr/bin is what?" is a message.
bool is_command(std::string_view line) {
  return line.starts_with('/') && line.find('\n') == std::string_view::npos &&
         std::ranges::all_of(line.substr(1, line.find(' ') - 1), is_alphanumeric);
}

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

/// Returns the file meant by a path that was typed, pasted or dropped on a terminal. The text is
/// tried as it is, and then with a shell's quotes, backslashes and ~, or as a file:// URL.
std::filesystem::path typed_path(std::string_view text) {
  std::error_code unreadable;
  if (std::filesystem::exists(with_home(text), unreadable)) return with_home(text);
  constexpr std::string_view scheme = "file://";
  const std::string path = unquoted(text);
  return path.starts_with(scheme) ? percent_decoded(path.substr(scheme.size())) : with_home(path);
}

class Session {
 public:
  Session(Chat& chat, int context, std::vector<Attachment> images, const LoadImage& load_image)
      : chat_(chat), context_(context), images_(std::move(images)), load_image_(load_image) {}

  void run() {
    while (const auto line = editor_.read("> ")) {
      if (trim(*line).empty()) continue;
      editor_.remember(*line);
      if (!is_command(*line)) {
        send(*line);
      } else if (trim(*line) == "/exit") {
        return;
      } else {
        run_command(trim(*line));
      }
      say("");
    }
  }

 private:
  using History = std::vector<Message>;

  void run_command(std::string_view command) {
    bool& thinking = chat_.options().thinking;
    if (command == "/clear") {
      chat_.history().clear();
      images_.clear();
      say("The conversation is forgotten.");
    } else if (command == "/image") {
      images_.clear();
      say("The next message has no images. /image FILE adds one.");
    } else if (command.starts_with("/image ")) {
      add_image(typed_path(trim(command.substr(command.find(' ')))));
    } else if (command == "/regen") {
      regenerate();
    } else if (command == "/think" || command == "/think on" || command == "/think off") {
      thinking = command == "/think" ? !thinking : command == "/think on";
      say(thinking ? "Thinking is on." : "Thinking is off.");
    } else if (command == "/help") {
      say(help);
    } else {
      say(fmt::format("There is no command {}; /help lists them.", command));
    }
  }

  void add_image(const std::filesystem::path& file) {
    try {
      images_.push_back({load_image_(file, StopOnInterrupt().token())});
      say(fmt::format("Image {} of the next message takes {} tokens.", images_.size(),
                      images_.back().image.tokens()));
    } catch (const Error& error) {
      notify(error.what());
    }
  }

  void send(const std::string& text) {
    History history = chat_.history();
    history.push_back({.role = Role::user, .text = text, .images = images_});
    if (answer(std::move(history))) return images_.clear();
    say("Your message was not sent; Up brings it back.");
    if (!images_.empty()) say("Its images are kept for the next; /image alone takes them off.");
  }

  void regenerate() {
    History history = chat_.history();
    if (history.empty()) return say("There is no answer to redo.");
    history.pop_back();
    // A fixed seed would only sample the same answer.
    if (auto& seed = chat_.options().sampling.seed) ++*seed;
    answer(std::move(history));
  }

  /// Answers the message that ends `history`. Returns false, with the conversation as it was, if
  /// no answer could be given.
  bool answer(History history) {
    History settled = std::exchange(chat_.history(), std::move(history));
    bool answered = false;
    try {
      do {
        if (!fits()) continue;
        if (print_answer(chat_, StopOnInterrupt().token()) != Finish::context) return true;
        say(fmt::format("The answer was cut short: it filled the context of {} tokens.", context_));
        settled = chat_.history();
        answered = true;
        chat_.history().pop_back();
      } while (make_room());
    } catch (const Error& error) {
      exit_if_model_changed();  // which would be the real cause
      notify(error.what());
    }
    chat_.history() = std::move(settled);
    return answered;
  }

  int prompt_size() const { return static_cast<int>(chat_.prompt().size()); }

  bool fits() const {
    const int size = prompt_size();
    if (size < context_) return true;
    say(fmt::format("The context is full: this takes {} tokens before the answer, of {}.", size,
                    context_));
    return false;
  }

  /// Asks which earlier turns to give up. Returns false if none were.
  bool make_room() {
    History& history = chat_.history();
    History whole = std::exchange(history, {history.back()});
    if (whole.size() == 1 || prompt_size() >= context_) {
      say("Forgetting earlier turns would not help. A larger -c would, or a shorter message.");
      return false;
    }
    const char choice =
        ask("[d]rop the oldest turns, [s]tart again from this message, or [c]ancel? ");
    if (choice == 'd') {
      history = std::move(whole);
      drop_oldest_turns();
    }
    return choice != 'c';
  }

  /// Frees half the context, because each drop costs a new prefill of all that is left.
  void drop_oldest_turns() {
    History& history = chat_.history();
    int dropped = 0;
    do {
      history.erase(history.begin(), history.begin() + 2);
      ++dropped;
    } while (history.size() > 1 && prompt_size() > context_ / 2);
    say(fmt::format("Turns dropped: {}; kept: {}.", dropped, history.size() / 2));
  }

  /// Returns 'd', 's' or 'c'. An empty line, Ctrl-C and Ctrl-D all cancel.
  char ask(std::string_view question) {
    while (true) {
      const std::string reply = lower_case(trim(editor_.read(question).value_or("")));
      for (const std::string_view word : {"cancel", "drop", "start"}) {
        if (word.starts_with(reply)) return word.front();
      }
    }
  }

  Chat& chat_;
  int context_;
  std::vector<Attachment> images_;  ///< for the next message
  const LoadImage& load_image_;
  InterruptHandler survive_interrupts_{SIG_IGN};
  LineEditor editor_;
};

}  // namespace

void converse(const Model& model, Chat& chat, std::vector<Attachment> images,
              const LoadImage& load_image) {
  say(fmt::format("Gemma 4 {} on {}, with a context of {} tokens.\n/help lists the commands.\n",
                  model.info().name, model.backend(), model.info().context));
  Session(chat, model.info().context, std::move(images), load_image).run();
}

}  // namespace carat::cli
