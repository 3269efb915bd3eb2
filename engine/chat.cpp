#include "carat/chat.h"

#include <utility>

#include "engine/runtime/decoder.h"
#include "engine/runtime/engine.h"
#include "engine/text/chat_format.h"
#include "engine/text/reply_builder.h"

namespace carat {

struct Chat::State {
  State(std::shared_ptr<Engine> shared, ChatOptions initial)
      : engine(std::move(shared)), stream(engine->runtime()), options(std::move(initial)) {}

  std::shared_ptr<Engine> engine;
  Stream stream;
  ChatOptions options;
  std::vector<Message> history;
};

Chat::Chat(const Model& model, ChatOptions options)
    : state_(std::make_unique<State>(model.engine_, std::move(options))) {}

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
  Engine& engine = *state_->engine;
  const std::vector<Token> tokens = prompt();
  ReplyBuilder builder(engine.chat_format(), tokens, options());
  Decoder decoder(engine, tokens, options());
  adopt_prompt(state_->stream, tokens, engine.find_images(history(), tokens));
  const Generation generation = generate(
      state_->stream, decoder, [&](const Draw& draw) { return builder.push(draw, on_delta); },
      control);

  Reply reply = std::move(builder).finish(generation, on_delta);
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
