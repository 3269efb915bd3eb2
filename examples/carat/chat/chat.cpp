#include "examples/carat/chat/chat.h"

#include <fmt/format.h>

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
  int image_budget = Image::default_budget;
};

/// Returns the one message to answer, or nullopt if a conversation is to be held instead.
std::optional<std::string> single_message(const ChatCommand& command) {
  if (!command.prompt && !command.file && is_terminal(stdin)) return std::nullopt;
  std::string message = command.prompt.value_or("");
  if (command.file || !command.prompt) {
    message += (message.empty() ? "" : "\n\n") + read_text(command.file.value_or("-"));
  }
  if (trim(message).empty() && command.images.empty()) throw Error("the prompt is empty");
  return message;
}

ChatOptions options_of(const ChatCommand& command) {
  ChatOptions options = command.chat;
  options.draft = command.companions.draft;
  if (const auto& schema = command.schema)
    options.schema = trim(*schema).starts_with('{') ? *schema : read_text(*schema);
  return options;
}

/// Images go before the text, where the model was trained to find them.
std::vector<Attachment> images_of(const ChatCommand& command) {
  std::vector<Attachment> images;
  images.reserve(command.images.size());
  for (const std::string& file : command.images)
    images.push_back({read_image(file, command.image_budget)});
  return images;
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
  app.add_option("--image", chat.images, "Add this image to the first message; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  add_image_budget_flag(app, chat.image_budget);
  add_text(app, "--system-prompt", "TEXT", chat.chat.system, "Also -sys. The system prompt");
  add_text(app, "-j,--json-schema", "SCHEMA", chat.schema,
           "Answer in JSON that satisfies this schema, or the one in this file");
  add_answer_flags(app, chat.chat);
  add_companion_flags(app, chat.companions);
  add_load_flags(app, chat.load);
}

void run(const ChatCommand& command) {
  require_utf8(command.prompt.value_or(""), "--prompt");
  require_utf8(command.chat.system, "--system-prompt");
  const std::optional<std::string> message = single_message(command);
  const ChatOptions options = options_of(command);
  const std::vector<Attachment> images = images_of(command);
  const hub::ModelFile file = locate_or_fall_back(command.model);
  Companions companions = command.companions;
  // An mmproj that is known at the load gets its share of the memory plan.
  if (!images.empty()) companions.mmproj = find_mmproj(file, companions);
  const Model model = load_model(file, companions, command.load);
  Chat chat(model, options);
  const PrepareVision prepare = prepare_vision(file, companions);
  const auto load_image = [&](const std::filesystem::path& path, const std::stop_token& stop) {
    Image image = read_image(path, command.image_budget);
    prepare(stop);
    return image;
  };
  if (!message) return converse(model, chat, images, load_image);

  chat.history().push_back({.role = Role::user, .text = *message, .images = images});
  const Finish finish = print_answer(chat);
  if (finish == Finish::length && options.schema)
    throw Error("the JSON is not whole: it was cut at the limit of -n");
  if (finish == Finish::context) {
    throw Error(fmt::format("the answer was cut short: it filled the context of {} tokens",
                            model.info().context));
  }
}

}  // namespace

Command define_chat(CLI::App& app) { return define_command<ChatCommand>(app); }

}  // namespace carat::cli
