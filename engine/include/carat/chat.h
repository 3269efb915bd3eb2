#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "carat/model.h"
#include "carat/sampling.h"
#include "carat/sequence.h"

namespace carat {

enum class Role { system, user, assistant };

struct Message {
  Role role = Role::user;
  std::string text = {};
  std::string thought = {};  ///< the assistant's reasoning; dropped once the user replies
};

/// The next piece of an answer. Each string is valid UTF-8.
struct Delta {
  std::string_view text = {};
  std::string_view thought = {};
};

struct Reply {
  Message message;
  Finish finish = Finish::end;
  Statistics statistics;
};

struct ChatOptions {
  std::string system = {};
  bool thinking = false;
  Sampling sampling = {};
  std::optional<int> max_tokens = {};  ///< in one answer, thoughts included
};

/// A conversation. Its options and history may be edited freely between answers: the cache keeps
/// what still matches. One thread at a time may use it.
class Chat {
 public:
  using OnDelta = std::function<void(const Delta&)>;

  explicit Chat(const Model& model, ChatOptions options = {});
  Chat(Chat&& other) noexcept;
  Chat& operator=(Chat&& other) noexcept;
  ~Chat();

  /// Adds a user message and the answer to it, even a stopped one, to the history. If it throws,
  /// the history is as it was.
  Reply send(std::string_view text, const OnDelta& on_delta = {}, const Control& control = {});

  /// Adds the assistant's answer to the history as it stands.
  Reply respond(const OnDelta& on_delta = {}, const Control& control = {});

  std::vector<Message>& history();
  const std::vector<Message>& history() const;
  ChatOptions& options();
  const ChatOptions& options() const;

  /// The tokens that `respond` would continue from.
  std::vector<Token> prompt() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace carat
