#include "examples/carat/chat/chat.h"

#include <fmt/format.h>

#include <algorithm>

#include "examples/carat/chat/keyboard.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// Holds a conversation at the terminal or, given a prompt, a file or piped input, answers once.
struct ChatCommand {
  ModelChoice model;
  Companions companions;
  LoadOptions load;
  ChatOptions chat;
  std::optional<std::string> prompt;
  std::optional<std::filesystem::path> file;  ///< follows `prompt`; "-" is standard input
  std::optional<std::string> schema;          ///< JSON, or the name of a file that holds it
  std::vector<std::string> images;            ///< files, for the first message
  std::vector<std::string> clips;             ///< likewise
  int image_budget = Image::default_budget;
  std::optional<std::string> system;  ///< takes the place of a session's own
  std::optional<std::filesystem::path> system_file;
  std::optional<std::filesystem::path> session;
  bool is_single_turn = false;
  bool converses = false;  ///< even after `prompt` or `file`
};

/// Returns the message that the flags or piped input give, if they give one.
std::optional<std::string> first_message(const ChatCommand& command) {
  if (!command.prompt && !command.file && (command.converses || is_terminal(stdin)))
    return std::nullopt;
  std::string message = command.prompt.value_or("");
  if (command.file || !command.prompt) {
    message += (message.empty() ? "" : "\n\n") + read_text(command.file.value_or("-"));
  }
  if (trim(message).empty() && command.images.empty() && command.clips.empty())
    throw Error("the prompt is empty");
  return message;
}

ChatOptions options_of(const ChatCommand& command) {
  ChatOptions options = command.chat;
  options.system =
      command.system_file ? read_text(*command.system_file) : command.system.value_or("");
  options.draft = command.companions.draft;
  if (const auto& schema = command.schema)
    options.schema = trim(*schema).starts_with('{') ? *schema : read_text(*schema);
  return options;
}

std::vector<Attachment> images_of(const ChatCommand& command) {
  std::vector<Attachment> images;
  images.reserve(command.images.size());
  for (const std::string& file : command.images)
    images.push_back({read_image(file, command.image_budget)});
  return images;
}

std::vector<Audio> clips_of(const ChatCommand& command) {
  std::vector<Audio> clips;
  clips.reserve(command.clips.size());
  for (const std::string& file : command.clips) clips.push_back(read_audio(file));
  return clips;
}

/// Returns whether the file holds a session yet. An empty one, as `mktemp` makes, does not.
bool has_saved_session(const std::filesystem::path& path) {
  std::error_code error;
  if (path.empty()) throw Error("--session: the file's name is empty");
  if (exists(path, error)) return file_size(path, error) != 0;
  // This would otherwise come to light only after the first answer.
  if (!is_directory(absolute(path).parent_path(), error))
    throw Error(fmt::format("cannot save {}: there is no such folder", path.string()));
  return false;
}

hub::ModelFile locate_or_fall_back(const ModelChoice& choice) {
  try {
    return find_model(choice);
  } catch (const Error& error) {
    if (!choice.is_default()) throw;
    notify(error.what());
  }
  auto demo = locate_demo();
  notify(
      "using a small demonstration model that knows very little; to get the real Gemma 4, run "
      "`carat pull` when online, or name a file with -m");
  return {demo};
}

void add_flags(CLI::App& app, ChatCommand& chat) {
  add_model_flags(app, chat.model);
  add_text(app, "-p,--prompt", "TEXT", chat.prompt, "Answer this message and exit");
  add_text(app, "-f,--file", "FILE", chat.file, "Answer this file, after -p; - is standard input");
  app.add_flag("--conversation", chat.converses, "Also -cnv. Go on after answering -p or -f");
  app.add_flag("--single-turn", chat.is_single_turn, "Also -st. Exit after the first answer");
  add_text(app, "--session", "FILE", chat.session,
           "Resume the conversation in this file, and save it there after each answer");
  app.add_flag("--drop-old-turns", chat.chat.drop_old_turns,
               "Forget the oldest turns when the context fills, without asking");
  app.add_option("--image", chat.images, "Add this image to the first message; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_image_budget_flag(app, chat.image_budget);
  app.add_option("--audio", chat.clips, "Add this recording to the first message; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_text(app, "--system-prompt", "TEXT", chat.system, "Also -sys. The system prompt");
  add_text(app, "--system-prompt-file", "FILE", chat.system_file,
           "Also -sysf. A file that holds it")
      ->excludes("--system-prompt");
  add_text(app, "-j,--json-schema", "SCHEMA", chat.schema,
           "Answer in JSON that satisfies this schema, or the one in this file");
  add_answer_flags(app, chat.chat);
  add_companion_flags(app, chat.companions);
  add_load_flags(app, chat.load);
}

void run(const ChatCommand& command) {
  require_utf8(command.prompt.value_or(""), "--prompt");
  require_utf8(command.system.value_or(""), "--system-prompt");
  const std::optional<std::string> message = first_message(command);
  const bool converses = !message || (command.converses && !command.is_single_turn);
  if (converses && command.file == "-") reopen_terminal();
  const bool resumes = command.session && has_saved_session(*command.session);
  const ChatOptions options = options_of(command);
  const std::vector<Attachment> images = images_of(command);
  const std::vector<Audio> clips = clips_of(command);
  const hub::ModelFile file = locate_or_fall_back(command.model);
  if (!clips.empty()) check_takes_audio(file);
  Companions companions = command.companions;
  // An mmproj that is known at the load gets its share of the memory plan.
  if (!images.empty() || !clips.empty()) companions.mmproj = find_mmproj(file, companions);
  const Model model = load_model(file, companions, command.load);
  Chat chat(model, options);
  const PrepareMmproj prepare = prepare_mmproj(file, companions);
  if (resumes) load_session(chat, *command.session, prepare);
  if (command.system || command.system_file) chat.options().system = options.system;
  if (converses) {
    return converse(model, chat,
                    {.first_message = message,
                     .images = images,
                     .clips = clips,
                     .session = command.session,
                     .is_single_turn = command.is_single_turn,
                     .image_budget = command.image_budget,
                     .prepare_mmproj = prepare});
  }

  const Finish finish = print_answer(chat, compose_message(*message, images, clips));
  if (command.session) chat.save(*command.session);
  if (finish == Finish::length && options.schema)
    throw Error("the JSON is not whole: it was cut at the limit of -n");
  if (finish == Finish::context) {
    throw Error(fmt::format("the answer was cut short: it filled the context of {} tokens",
                            model.info().context));
  }
}

}  // namespace

Message compose_message(std::string text, std::vector<Attachment> images,
                        const std::vector<Audio>& clips) {
  Message message = {.text = std::move(text), .images = std::move(images)};
  for (const Audio& clip : clips) message.audio.push_back({clip, message.text.size()});
  return message;
}

void load_session(Chat& chat, const std::filesystem::path& path, const PrepareMmproj& prepare,
                  const std::stop_token& stop) {
  std::vector<Message> history = chat.history();
  std::string system = chat.options().system;
  chat.load(path);
  const auto has_images = [](const Message& message) { return !message.images.empty(); };
  const auto has_audio = [](const Message& message) { return !message.audio.empty(); };
  const bool needs_audio = std::ranges::any_of(chat.history(), has_audio);
  try {
    if (needs_audio || std::ranges::any_of(chat.history(), has_images))
      prepare(needs_audio ? MediaKind::audio : MediaKind::image, stop);
  } catch (const Error& error) {
    chat.history() = std::move(history);
    chat.options().system = std::move(system);
    throw Error(fmt::format("{} has {}: {}", path.string(), needs_audio ? "audio" : "images",
                            error.what()));
  }
}

Command define_chat(CLI::App& app) { return define_command<ChatCommand>(app); }

}  // namespace carat::cli
