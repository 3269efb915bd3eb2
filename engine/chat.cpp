#include "carat/chat.h"

#include <utility>

#include "engine/engine.h"
#include "engine/text/chat_format.h"
#include "engine/text/reply_parser.h"

namespace carat {

struct Chat::State {
  std::shared_ptr<const Engine> engine;
  Sequence sequence;
  ChatOptions options;
  std::vector<Message> history = {};
};

Chat::Chat(const Model& model, ChatOptions options)
    : state_(std::make_unique<State>(State{model.engine_, Sequence(model), std::move(options)})) {}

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
  const auto deliver = [&](const Delta& delta) {
    if (on_delta && !(delta.text.empty() && delta.thought.empty())) on_delta(delta);
  };
  ReplyParser parser(state_->engine->chat_format());
  const Generation generation = state_->sequence.generate(
      prompt(), {.sampling = options().sampling, .max_tokens = options().max_tokens},
      [&](Token token) {
        deliver(parser.push(token));
        return true;
      },
      control);
  deliver(parser.finish());

  Reply reply{parser.message(), generation.finish, generation.statistics};
  history().push_back(reply.message);
  return reply;
}

std::vector<Message>& Chat::history() { return state_->history; }
const std::vector<Message>& Chat::history() const { return state_->history; }
ChatOptions& Chat::options() { return state_->options; }
const ChatOptions& Chat::options() const { return state_->options; }

std::vector<Token> Chat::prompt() const {
  return state_->engine->chat_format().prompt(history(), options());
}

}  // namespace carat
