#include "carat/chat.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "carat/history.h"
#include "engine/runtime/saved_session.h"
#include "engine/text/reply_builder.h"

namespace carat {
namespace {

// Without `max_tokens`, an answer gets a quarter of the context, but no more than this.
constexpr int max_answer_room = 4096;

/// Returns the longest prompt that leaves enough of the context for an answer.
int max_prompt_size(int context, const ChatOptions& options) {
  const int wanted = options.max_tokens.value_or(std::min(context / 4, max_answer_room));
  return context - std::clamp(wanted, 1, std::max(context / 2, 1));
}

}  // namespace

struct Chat::State {
  State(std::shared_ptr<LoadedModel> loaded, ChatOptions initial)
      : model(std::move(loaded)),
        sequence(model->runner(), /*caches_released_pages=*/true),
        options(std::move(initial)) {}

  std::vector<Message> recent_turns() const;
  int num_reusable_tokens() const;

  std::shared_ptr<LoadedModel> model;
  SequenceState sequence;
  ChatOptions options;
  std::vector<Message> history;
};

/// Returns the history without its oldest turns, each of which begins with a user's message. Any
/// instructions before them stay, and so does the last. This frees half the context, because each
/// drop costs a new prefill of all that is left.
std::vector<Message> Chat::State::recent_turns() const {
  const auto first = std::ranges::find_if(history, [](const Message& message) {
    return message.role != Role::system && message.role != Role::developer;
  });
  std::vector<std::vector<Message>::const_iterator> starts;
  for (auto message = first; message != history.end(); ++message) {
    if (message->role == Role::user) starts.push_back(message);
  }
  if (starts.empty()) return history;

  const auto from = [&](std::vector<Message>::const_iterator start) {
    std::vector<Message> kept(history.begin(), first);
    kept.insert(kept.end(), start, history.end());
    return kept;
  };
  return from(*std::partition_point(starts.begin(), starts.end() - 1, [&](auto start) {
    return std::ssize(model->chat_format().prompt(from(start), options)) >
           model->runner().info().context / 2;
  }));
}

/// Returns how many of the sequence's tokens serve the history as it now is, or the last answer's
/// prompt. The others have been edited away, and so must not be saved.
int Chat::State::num_reusable_tokens() const {
  const auto num_shared_with = [&](std::span<const Message> messages) {
    std::vector<Token> prompt = model->chat_format().prompt(messages, options);
    prompt = model->find_media(messages, prompt).with_media_tokens(prompt);
    return static_cast<int>(std::ranges::mismatch(prompt, sequence.tokens()).in1 - prompt.begin());
  };
  if (history.empty()) return num_shared_with({});
  return std::max(num_shared_with(history),
                  num_shared_with(std::span(history).first(history.size() - 1)));
}

Chat::Chat(const Model& model, ChatOptions options)
    : state_(std::make_unique<State>(model.loaded_, std::move(options))) {}

Chat::Chat(const Chat& other)
    : state_(std::make_unique<State>(other.state_->model, other.options())) {
  history() = other.history();
  state_->sequence.share(other.state_->sequence);
}

Chat& Chat::operator=(const Chat& other) { return *this = Chat(other); }
Chat::Chat(Chat&& other) noexcept = default;
Chat& Chat::operator=(Chat&& other) noexcept = default;
Chat::~Chat() = default;

Reply Chat::send(std::string_view text, const OnDelta& on_delta, const Control& control) {
  return send_message({.role = Role::user, .text = std::string(text)}, on_delta, control);
}

Reply Chat::send_message(Message message, const OnDelta& on_delta, const Control& control) {
  history().push_back(std::move(message));
  try {
    return respond(on_delta, control);
  } catch (...) {
    history().pop_back();
    throw;
  }
}

Reply Chat::respond(const OnDelta& on_delta, const Control& control) {
  LoadedModel& model = *state_->model;
  std::vector<Token> tokens = prompt();
  std::optional<std::vector<Message>> shortened;  // it becomes the history only with an answer
  if (options().drop_old_turns &&
      std::ssize(tokens) > max_prompt_size(model.runner().info().context, options())) {
    tokens = model.chat_format().prompt(shortened.emplace(state_->recent_turns()), options());
  }

  ReplyBuilder builder(model.chat_format(), tokens, options());
  Generator generator(model, state_->sequence, tokens, options(),
                      shortened ? *shortened : history());
  const auto on_token = [&](const SampledToken& token) { return builder.push(token, on_delta); };
  const Generation generation =
      model.loop().generate({&state_->sequence, &generator, on_token}, control);

  Reply reply = std::move(builder).finish(generation, on_delta);
  if (shortened) history() = std::move(*shortened);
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

// In a file, the system prompt comes before the history as a message, even if it is empty.
void Chat::save(const std::filesystem::path& path) const {
  std::vector<Message> messages = {{.role = Role::system, .text = options().system}};
  messages.insert(messages.end(), history().begin(), history().end());
  const std::string json = history_to_json(messages);

  int num_tokens = 0;
  try {
    if (state_->sequence.num_computed() > 0) num_tokens = state_->num_reusable_tokens();
  } catch (const Error&) {
    // A history that cannot be answered as it stands is still worth saving.
  }
  save_session(*state_->model, path, SessionKind::chat, std::as_bytes(std::span(json)),
               state_->sequence, num_tokens);
}

void Chat::load(const std::filesystem::path& path) {
  SessionReader file(path, SessionKind::chat);
  std::vector<Message> messages;
  try {
    messages = history_from_json(file.history());
    if (messages.empty() || messages.front().role != Role::system)
      throw Error("history: expected the system prompt first");
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
  std::string system = std::move(messages.front().text);
  messages.erase(messages.begin());

  // The attachments in the cache are the first of those in the history, in the same order.
  restore_cache(*state_->model, file, state_->sequence, [&](std::vector<Token> cached) {
    if (std::ranges::none_of(cached, is_media_token)) return cached;
    const std::vector<Token> prompt = state_->model->chat_format().prompt(messages, {});
    const MediaSpans media = state_->model->find_media(messages, prompt);
    media.open_encoders();  // since the cache must come from the same mmproj
    const std::vector<Token> own = media.with_media_tokens(prompt);
    auto next = own.begin();
    for (Token& token : cached) {
      if (!is_media_token(token)) continue;
      next = std::find_if(next, own.end(), is_media_token);
      if (next == own.end())
        throw Error(fmt::format("{}: the KV cache is of other attachments", path.string()));
      token = *next++;
    }
    return cached;
  });
  options().system = std::move(system);
  history() = std::move(messages);
}

}  // namespace carat
