// The interactive conversation: its slash commands, and what happens when the context fills.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "examples/carat/chat/chat.h"
#include "examples/carat/chat/keyboard.h"
#include "examples/carat/chat/paths.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"

namespace carat::cli {
namespace {

constexpr std::string_view key_help =
    R"(Ctrl-C stops an answer. Alt-Enter starts another line. Up brings back earlier messages.
Tab completes commands and paths. To send a message that looks like a command, begin with a space.)";

void say(std::string_view text) { write(stderr, printable(text) + "\n"); }

std::string_view first_word(std::string_view line) {
  return line.substr(0, line.find_first_of(" \n"));
}

/// A command is one line that starts with a slash and a word, so "/usr/bin is what?" is a message.
/// Only a system prompt may have more lines.
bool is_command(std::string_view line) {
  const std::string_view word = first_word(line);
  return word.starts_with('/') && std::ranges::all_of(word.substr(1), is_alphanumeric) &&
         (word == "/system" || line.find('\n') == std::string_view::npos);
}

class Conversation {
 public:
  Conversation(const Model& model, Chat& chat, ConversationOptions options)
      : model_(model), context_(model.info().context), chat_(chat), options_(std::move(options)) {}

  void run() {
    if (!chat_.history().empty()) describe_session();
    if (options_.first_message && !send(*options_.first_message))
      throw Error("the first message could not be answered");
    while (!is_over_) {
      say("");
      std::optional<std::string> line;
      do {  // A spoken question needs no text.
        line = editor_.read("> ");
      } while (line && trim(*line).empty() && options_.clips.empty());
      if (!line) return;
      if (!trim(*line).empty()) editor_.remember(*line);
      try {
        is_command(*line) ? run_command(*line) : send_typed(*line);
      } catch (const Error& error) {
        if (!is_terminal(stdin)) throw;  // a script would go on as if all were well
        notify(error.what());
      }
    }
  }

 private:
  using History = std::vector<Message>;

  struct SlashCommand {
    std::string_view name;
    std::string_view argument;  ///< as the help shows it
    std::string_view help;
    void (Conversation::*run)(std::string_view argument);
  };
  static const std::array<SlashCommand, 12> slash_commands;

  static const SlashCommand* find_command(std::string_view name) {
    const auto found = std::ranges::find(slash_commands, name, &SlashCommand::name);
    return found == slash_commands.end() ? nullptr : &*found;
  }

  static std::optional<Completions> complete(std::string_view line) {
    if (!is_command(line)) return std::nullopt;
    const std::string_view name = first_word(line);
    if (name == line) {
      Completions found = {line.size(), {}};
      for (const SlashCommand& command : slash_commands) {
        if (command.name.starts_with(line))
          found.words.push_back(std::string(command.name) + (command.argument.empty() ? "" : " "));
      }
      return found;
    }
    const SlashCommand* command = find_command(name);
    if (command == nullptr || command->argument != "FILE") return std::nullopt;
    const std::string_view path =
        line.substr(std::min(line.find_first_not_of(' ', name.size()), line.size()));
    return Completions{path.size() - (path.rfind('/') + 1), complete_path(path)};
  }

  // The commands.

  void run_command(std::string_view line) {
    const std::string_view name = first_word(line);
    const std::string_view argument = trim(line.substr(name.size()));
    const SlashCommand* command = find_command(name);
    if (command == nullptr)
      throw Error(fmt::format("there is no command {}; /help lists them", name));
    if (command->argument.empty() && !argument.empty())
      throw Error(fmt::format("{} takes no argument", name));
    (this->*command->run)(argument);
  }

  void clear(std::string_view /*argument*/) {
    chat_.history().clear();
    clear_attachments();
    say("The conversation is forgotten.");
    save_session();
  }

  void continue_answer(std::string_view /*argument*/) {
    const History& history = chat_.history();
    if (history.empty() || history.back().role != Role::assistant)
      return say("There is no answer to continue.");
    answer(history, std::nullopt);
  }

  void leave(std::string_view /*argument*/) { is_over_ = true; }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the table takes members
  void show_help(std::string_view /*argument*/) {
    for (const SlashCommand& command : slash_commands) {
      const std::string usage = fmt::format("{} {}", command.name, command.argument);
      say(fmt::format("{:<17}{}", usage, command.help));
    }
    say(key_help);
  }

  void add_image(std::string_view file) {
    std::vector<Attachment>& images = options_.images;
    if (file.empty()) {
      images.clear();
      return say("The next message has no images. /image FILE adds one.");
    }
    const Image image = read_image(typed_path(file), options_.image_budget);
    options_.prepare_mmproj(MediaKind::image, StopOnInterrupt().token());
    images.push_back({image});
    say(fmt::format("Image {} of the next message takes {} tokens.", images.size(),
                    image.tokens()));
  }

  void add_clip(std::string_view file) {
    std::vector<Audio>& clips = options_.clips;
    if (file.empty()) {
      clips.clear();
      return say("The next message has no audio. /audio FILE adds a clip.");
    }
    const Audio clip = read_audio(typed_path(file));
    options_.prepare_mmproj(MediaKind::audio, StopOnInterrupt().token());
    clips.push_back(clip);
    say(fmt::format(
        "Clip {} of the next message lasts {:.1f} s. Enter alone sends it without text.",
        clips.size(), clip.seconds()));
  }

  void load(std::string_view file) {
    if (file.empty()) throw Error("/load needs the name of a session file");
    load_session(chat_, typed_path(file), options_.prepare_mmproj, StopOnInterrupt().token());
    saved_to_ = typed_path(file);
    describe_session();
    if (options_.session)
      say(fmt::format("The next answer saves it to {}.", options_.session->string()));
  }

  void add_document(std::string_view file) {
    if (file.empty()) {
      documents_.clear();
      return say("The next message has no files. /read FILE adds one.");
    }
    const std::filesystem::path path = typed_path(file);
    const std::string text = decode_text(read_file(path), path.string());
    if (trim(text).empty()) throw Error(fmt::format("{} is empty", path.string()));
    const auto tokens = std::ssize(model_.tokenizer().encode(text));
    if (tokens >= context_) {
      throw Error(fmt::format("{} takes {} tokens, and the context holds {}; -c sets its size",
                              path.string(), tokens, context_));
    }
    documents_ += fmt::format("File {}:\n{}{}\n", printable_line(path.filename().string()), text,
                              text.ends_with('\n') ? "" : "\n");
    say(fmt::format("The next message begins with this file, which takes {} tokens.", tokens));
  }

  void regenerate(std::string_view /*argument*/) {
    History history = chat_.history();
    while (!history.empty() && history.back().role == Role::assistant) history.pop_back();
    if (history.empty()) return say("There is no answer to redo.");
    const Message message = std::move(history.back());
    history.pop_back();
    // A fixed seed would only sample the same answer.
    if (auto& seed = chat_.options().sampling.seed) ++*seed;
    answer(std::move(history), message);
  }

  void save(std::string_view file) {
    const std::optional<std::filesystem::path> known = saved_to_ ? saved_to_ : options_.session;
    if (file.empty() && !known) throw Error("/save needs the name of a file");
    const std::filesystem::path path = file.empty() ? *known : typed_path(file);
    std::error_code unreadable;
    const bool is_other = path != saved_to_ && path != options_.session && exists(path, unreadable);
    if (is_other && ask("That file exists. Replace it, [y]es or [n]o? ", {"no", "yes"}) == 'n')
      throw Error(fmt::format("{} exists, and was left as it is", path.string()));
    chat_.save(path);
    saved_to_ = path;
    say(fmt::format("Saved to {}.", path.string()));
  }

  void set_system_prompt(std::string_view text) {
    std::string& system = chat_.options().system;
    if (!text.empty()) system = text == "off" ? "" : text;
    say(system.empty() ? "There is no system prompt." : "The system prompt is: " + system);
    if (!text.empty()) save_session();
  }

  void set_thinking(std::string_view state) {
    if (!state.empty() && state != "on" && state != "off") throw Error("/think takes on or off");
    bool& thinking = chat_.options().thinking;
    thinking = state.empty() ? !thinking : state == "on";
    say(thinking ? "Thinking is on." : "Thinking is off.");
  }

  // Sessions.

  void describe_session() const {
    const auto turns = std::ranges::count(chat_.history(), Role::user, &Message::role);
    say(fmt::format("Resumed a conversation of {} turn{}.", turns, turns == 1 ? "" : "s"));
  }

  /// A full disk must not end a conversation that is then only in memory.
  void save_session() const {
    try {
      if (options_.session) chat_.save(*options_.session);
    } catch (const Error& error) {
      if (!is_terminal(stdin)) throw;
      notify(error.what());
      say("The conversation was not saved. /save FILE saves it elsewhere.");
    }
  }

  // Answers.

  void clear_attachments() {
    options_.images.clear();
    options_.clips.clear();
    documents_.clear();
  }

  bool send(const std::string& text) {
    if (!answer(chat_.history(),
                compose_message(documents_ + text, options_.images, options_.clips)))
      return false;
    clear_attachments();
    return true;
  }

  void send_typed(const std::string& text) {
    if (send(text)) return;
    if (!is_terminal(stdin)) throw Error("a message could not be answered");
    say(trim(text).empty() ? "Your message was not sent."
                           : "Your message was not sent; Up brings it back.");
    if (!options_.images.empty())
      say("Its images are kept for the next; /image alone takes them off.");
    if (!options_.clips.empty())
      say("Its clips are kept for the next; /audio alone takes them off.");
    if (!documents_.empty()) say("Its files are kept for the next; /read alone takes them off.");
  }

  /// Answers a message that follows `history`, or without one continues the answer that ends it.
  /// Returns false, with the conversation as it was, if no answer could be given.
  bool answer(History history, const std::optional<Message>& message) {
    const ChatOptions usual = chat_.options();
    History settled = std::exchange(chat_.history(), std::move(history));
    bool is_answered = false;
    try {
      do {
        const std::optional<Finish> finish = try_answer(message);
        if (!finish) continue;
        settled = chat_.history();
        is_answered = true;
        if (finish != Finish::context) break;
        say(fmt::format("The answer was cut short: it filled the context of {} tokens.", context_));
        if (message) chat_.history().resize(settled.size() - 2);
      } while (make_room(message));
    } catch (const Error& error) {
      exit_if_model_changed();  // which would be the real cause
      notify(error.what());
    }
    chat_.history() = std::move(settled);
    chat_.options() = usual;
    if (is_answered) save_session();
    is_over_ = is_answered && options_.is_single_turn;
    return is_answered;
  }

  /// Returns nullopt if the prompt does not fit.
  std::optional<Finish> try_answer(const std::optional<Message>& message) {
    try {
      return print_answer(chat_, message, StopOnInterrupt().token());
    } catch (const ContextFull& error) {
      say(fmt::format("The context is full: {}.", error.what()));
      return std::nullopt;
    }
  }

  /// Asks which earlier turns to give up. Returns false if none were.
  bool make_room(const std::optional<Message>& message) {
    ChatOptions& options = chat_.options();
    if (options.drop_old_turns) return false;  // all that can go is gone
    History& history = chat_.history();
    // An answer that is being continued keeps its question.
    const auto last_turn = history.end() - std::min<int>(message ? 0 : 2, history.size());
    Chat alone(model_, options);
    alone.history() = message ? History{*message} : History(last_turn, history.end());
    if (last_turn == history.begin() || std::ssize(alone.prompt()) >= context_) {
      say("Forgetting earlier turns would not help. A larger -c would, or a shorter message.");
      return false;
    }
    const char choice =
        ask("[d]rop the oldest turns, [s]tart again from this message, or [c]ancel? ",
            {"cancel", "drop", "start"});
    if (choice == 's') history.erase(history.begin(), last_turn);
    if (choice == 'd') {
      options.drop_old_turns = true;
      // A chat drops turns only if an answer of this length would not fit.
      options.max_tokens = options.max_tokens.value_or(context_);
    }
    return choice != 'c';
  }

  /// Returns the first letter of the word that is chosen. An empty line, Ctrl-C and Ctrl-D choose
  /// the first word, and so does piped input, whose next line was not meant for this.
  char ask(std::string_view question, std::initializer_list<std::string_view> words) {
    while (true) {
      const std::string typed = is_terminal(stdin) ? editor_.read(question).value_or("") : "";
      for (const std::string_view word : words) {
        if (word.starts_with(lower_case(trim(typed)))) return word.front();
      }
    }
  }

  const Model& model_;
  int context_;
  Chat& chat_;
  ConversationOptions options_;  ///< whose images and clips go with the next message
  std::string documents_;        ///< the text that the next message begins with
  std::optional<std::filesystem::path> saved_to_;  ///< by the last /save or /load
  bool is_over_ = false;
  InterruptHandler survive_interrupts_{is_terminal(stdin) ? SIG_IGN : SIG_DFL};
  LineEditor editor_{complete};
};

/// In order of their names, as completions must be.
const std::array<Conversation::SlashCommand, 12> Conversation::slash_commands = {{
    {"/audio", "FILE", "add a recording to the next message; alone, take them off again",
     &Conversation::add_clip},
    {"/clear", "", "forget the conversation", &Conversation::clear},
    {"/continue", "", "go on with an answer that was cut short", &Conversation::continue_answer},
    {"/exit", "", "leave; so does Ctrl-D", &Conversation::leave},
    {"/help", "", "show this", &Conversation::show_help},
    {"/image", "FILE", "add an image to the next message; alone, take them off again",
     &Conversation::add_image},
    {"/load", "FILE", "resume a saved conversation in place of this one", &Conversation::load},
    {"/read", "FILE", "add a text file to the next message; alone, take them off again",
     &Conversation::add_document},
    {"/regen", "", "answer the last message again", &Conversation::regenerate},
    {"/save", "FILE", "save the conversation with its KV cache", &Conversation::save},
    {"/system", "TEXT", "set the system prompt; alone, show it; `off` removes it",
     &Conversation::set_system_prompt},
    {"/think", "[on|off]", "let the model think before it answers", &Conversation::set_thinking},
}};

}  // namespace

void converse(const Model& model, Chat& chat, ConversationOptions options) {
  say(fmt::format("Gemma 4 {} on {}, with a context of {} tokens.\n/help lists the commands.",
                  model.info().name, model.backend(), model.info().context));
  Conversation(model, chat, std::move(options)).run();
}

}  // namespace carat::cli
