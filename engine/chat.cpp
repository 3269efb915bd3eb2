#include "carat/chat.h"

#include <utility>

#include "engine/runtime/loaded_model.h"
#include "engine/text/reply_builder.h"

namespace carat {

struct Chat::State {
  State(std::shared_ptr<LoadedModel> loaded, ChatOptions initial)
      : model(std::move(loaded)),
        sequence(model->runner(), /*caches_released_pages=*/true),
        options(std::move(initial)) {}

  std::shared_ptr<LoadedModel> model;
  SequenceState sequence;
  ChatOptions options;
  std::vector<Message> history;
};

Chat::Chat(const Model& model, ChatOptions options)
    : state_(std::make_unique<State>(model.loaded_, std::move(options))) {}

Chat::Chat(Chat&& other) noexcept = default;
Chat& Chat::operator=(Chat&& other) noexcept = default;
Chat::~Chat() = default;

Reply Chat::send(std::string_view text, const OnDelta& on_delta, const Control& control) {
  history().push_back({.role = Role::user, .text = std::string(text)});
  try {
    return respond(on_delta, control);
  } catch (...) {
    history().pop_back();
    throw;
  }
}

Reply Chat::respond(const OnDelta& on_delta, const Control& control) {
  LoadedModel& model = *state_->model;
  const std::vector<Token> tokens = prompt();
  ReplyBuilder builder(model.chat_format(), tokens, options());
  Generator generator(model, state_->sequence, tokens, options(), history());
  const auto on_token = [&](const SampledToken& token) { return builder.push(token, on_delta); };
  const Generation generation =
      model.loop().generate({&state_->sequence, &generator, on_token}, control);

  Reply reply = std::move(builder).finish(generation, on_delta);
  if (continues_message(history(), options())) {
    Message& last = history().back();
    last.text += reply.message.text;
    last.thought += reply.message.thought;
    last.calls = reply.message.calls;
  } else {
    history().push_back(reply.message);
  }
  return reply;
}

std::vector<Message>& Chat::history() { return state_->history; }
const std::vector<Message>& Chat::history() const { return state_->history; }
ChatOptions& Chat::options() { return state_->options; }
const ChatOptions& Chat::options() const { return state_->options; }

std::vector<Token> Chat::prompt() const {
  return state_->model->chat_format().prompt(history(), options());
}

}  // namespace carat
