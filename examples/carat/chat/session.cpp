#include "examples/carat/chat/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "examples/carat/chat/answer.h"
#include "examples/carat/chat/image_file.h"
#include "examples/carat/chat/interrupt.h"
#include "examples/carat/chat/line_editor.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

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

/// One line whose first word is a slash and letters; so "/usr/bin is what?" is a message.
bool is_command(std::string_view line) {
  return line.starts_with('/') && line.find('\n') == std::string_view::npos &&
         std::ranges::all_of(line.substr(1, line.find(' ') - 1), is_alphanumeric);
}

class Session {
 public:
  Session(Chat& chat, int context, std::vector<Attachment> images, const Attach& attach)
      : chat_(chat), context_(context), images_(std::move(images)), attach_(attach) {}

  void run() {
    while (const auto line = editor_.read("> ")) {
      if (trim(*line).empty()) continue;
      editor_.remember(*line);
      if (!is_command(*line)) {
        send(*line);
      } else if (trim(*line) == "/exit") {
        return;
      } else {
        obey(trim(*line));
      }
      say("");
    }
  }

 private:
  using History = std::vector<Message>;

  void obey(std::string_view command) {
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
      images_.push_back({attach_(file, StopOnInterrupt().token())});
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
    // A fixed seed would only draw the same answer.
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

  /// Frees half the context, because each drop costs reading all that is left again.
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
  const Attach& attach_;
  InterruptHandler survive_interrupts_{SIG_IGN};
  LineEditor editor_;
};

}  // namespace

void converse(const Model& model, Chat& chat, std::vector<Attachment> images,
              const Attach& attach) {
  say(fmt::format("Gemma 4 {} on {}, with a context of {} tokens.\n/help lists the commands.\n",
                  model.info().name, model.backend(), model.info().context));
  Session(chat, model.info().context, std::move(images), attach).run();
}

}  // namespace carat::cli
