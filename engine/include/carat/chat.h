#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "carat/audio.h"
#include "carat/export.h"
#include "carat/image.h"
#include "carat/model.h"
#include "carat/sampling.h"
#include "carat/sequence.h"
#include "carat/tools.h"

namespace carat {

enum class Role { system, user, assistant, tool, developer };

struct Message {
  Role role = Role::user;
  std::string text = {};
  std::string thought = {};  ///< the assistant's reasoning; dropped once the user replies
  /// The assistant's tool calls. Each is answered by one of the `tool` messages that follow.
  std::vector<ToolCall> calls = {};
  std::string call_id = {};  ///< of the call that a `tool` message answers; else they go in order
  std::vector<Attachment> images = {};      ///< in the order of their offsets
  std::vector<AudioAttachment> audio = {};  ///< likewise; at the same offset, images come first
};

/// A token's log probability as the model gave it, before any bias, constraint or temperature.
struct Logprob {
  Token token = 0;
  std::string bytes;  ///< the token's text, which need not be whole characters
  float logprob = 0;
};

struct Logprobs {
  Logprob chosen;
  std::vector<Logprob> best;
};

/// A piece of a tool call that the model is still writing. The call may yet be cut short.
struct CallDelta {
  int index = 0;               ///< how many calls of this answer come before it
  std::string name = {};       ///< whole, in the call's first piece and in no other
  std::string arguments = {};  ///< the pieces join to give `ToolCall::arguments`
};

/// The next piece of an answer. Each string is valid UTF-8.
struct Delta {
  std::string_view text = {};
  std::string_view thought = {};
  std::span<const ToolCall> calls = {};  ///< each comes whole
  std::span<const Logprobs> logprobs = {};
  /// The same calls piece by piece, if `ChatOptions::stream_calls` is set.
  std::span<const CallDelta> call_deltas = {};
};

/// Why an answer is over. It is `Finish`, with `Finish::end` divided into the first three.
enum class FinishReason { end_of_turn, stop_string, tool_calls, length, context, stopped };

struct Reply {
  Message message;
  Finish finish = Finish::end;
  Statistics statistics;
  std::vector<Logprobs> logprobs = {};  ///< of the text's tokens, if they were asked for
  FinishReason reason = FinishReason::end_of_turn;
  std::string stop_string = {};  ///< the one that ended the answer, if any did
  /// Of each prompt token but the first, if `CompletionOptions::prompt_logprobs` is set.
  std::vector<Logprobs> prompt_logprobs = {};
};

struct ChatOptions {
  std::string system = {};
  bool thinking = false;
  Sampling sampling = {};
  std::optional<int> max_tokens = {};  ///< in one answer, thoughts included
  std::vector<std::string> stop = {};  ///< the text ends just before the first of these
  std::optional<int> logprobs = {};    ///< asks for log probabilities, with up to 20 alternatives

  /// A JSON Schema for structured output. The text of an answer that ends by itself satisfies it.
  std::optional<std::string> schema = {};
  std::vector<Tool> tools = {};
  ToolUse tool_use = {};

  std::optional<int> draft = {};  ///< the draft length, as in GenerateOptions

  bool strict_schema = true;  ///< does for `schema` what `Tool::strict` does for a tool
  bool stream_calls = false;  ///< delivers `Delta::call_deltas`
  /// The most tokens of thought in one answer. After that many, the model must answer.
  std::optional<int> thinking_budget = {};
  /// If the history ends with an assistant message, the answer continues it and begins no new turn.
  /// The reply holds only what is new, and a Chat appends that to the message.
  bool continue_final_message = false;
  /// When the context is nearly full, a Chat drops the oldest turns from its history to make room.
  bool drop_old_turns = false;
};

/// A conversation. Its options and history may be edited freely between answers: only what neither
/// it nor the model's prefix cache holds is prefilled. It computes on the calling thread. One
/// thread at a time may use it, and chats on different threads are batched together.
class CARAT_EXPORT Chat {
 public:
  using OnDelta = std::function<void(const Delta&)>;

  explicit Chat(const Model& model, ChatOptions options = {});
  /// A copy shares the KV pages, and the two go on independently.
  Chat(const Chat& other);
  Chat& operator=(const Chat& other);
  Chat(Chat&& other) noexcept;
  Chat& operator=(Chat&& other) noexcept;
  ~Chat();

  /// Adds a user message and the answer to it, even a stopped one, to the history. If it throws,
  /// the history is as it was.
  Reply send(std::string_view text, const OnDelta& on_delta = {}, const Control& control = {});

  /// The same for any message, such as one with images, audio or a tool's result. It is a
  /// template only so that `send({})` means an empty text.
  template <typename = void>
  Reply send(Message message, const OnDelta& on_delta = {}, const Control& control = {}) {
    return send_message(std::move(message), on_delta, control);
  }

  /// Adds the assistant's answer to the history as it stands.
  Reply respond(const OnDelta& on_delta = {}, const Control& control = {});

  std::vector<Message>& history();
  const std::vector<Message>& history() const;
  ChatOptions& options();
  const ChatOptions& options() const;

  /// Applies the chat template: returns the tokens that `respond` would continue from.
  std::vector<Token> prompt() const;

  /// Writes the history, the system prompt and the KV cache to a session file, atomically.
  void save(const std::filesystem::path& path) const;

  /// Resumes a saved session without prefill. A KV cache that is damaged or from another model is
  /// computed again, with a notice. If it throws, the chat is as it was.
  void load(const std::filesystem::path& path);

 private:
  Reply send_message(Message message, const OnDelta& on_delta, const Control& control);

  struct CARAT_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace carat
