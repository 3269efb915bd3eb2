#include "engine/text/chat_format.h"

#include <string>
#include <utility>

#include "engine/text/utf8.h"

namespace carat {
namespace {

constexpr std::string_view channel_begin = "<|channel>";
constexpr std::string_view channel_end = "<channel|>";

ChatMarkers find_markers(const gguf::File& file, const Vocabulary& vocabulary) {
  const auto find = [&](std::string_view spelling) { return vocabulary.require(file, spelling); };
  return {find("<|turn>"), find("<turn|>"), find("<|think|>"), find(channel_begin),
          find(channel_end)};
}

/// The 12B model and larger ones do; they are also those without per-layer embeddings.
bool needs_empty_thought(const gguf::File& file) {
  if (const gguf::Value* source = file.find("tokenizer.chat_template")) {
    return source->as<std::string_view>().find(R"(<|channel>thought\n<channel|>)") !=
           std::string_view::npos;
  }
  return file.get<int>("gemma4.embedding_length_per_layer_input", 0) == 0;
}

/// Other programs leave an answer's thoughts in its text, between marker strings.
std::string without_thoughts(std::string_view text) {
  std::string kept;
  while (true) {
    const std::size_t end = text.find(channel_end);
    const std::string_view part = text.substr(0, end);
    kept += part.substr(0, part.find(channel_begin));
    if (end == std::string_view::npos) return kept;
    text.remove_prefix(end + channel_end.size());
  }
}

std::string_view role_name(Role role) {
  return role == Role::system ? "system" : role == Role::user ? "user" : "model";
}

/// Writes a prompt. All the text between two markers is encoded in one piece, as in training.
class PromptWriter {
 public:
  explicit PromptWriter(const ChatFormat& format)
      : vocabulary_(format.vocabulary()), markers_(format.markers()), tokens_{vocabulary_.bos()} {}

  void begin_turn(Role role) {
    marker(markers_.turn_begin);
    text(role_name(role));
    text("\n");
  }

  void end_turn() {
    marker(markers_.turn_end);
    text("\n");
  }

  void system_turn(std::string_view system, bool thinking) {
    begin_turn(Role::system);
    if (thinking) {
      marker(markers_.think);
      text("\n");
    }
    text(utf8::trim(system));
    end_turn();
  }

  void thought(std::string_view content) {
    marker(markers_.channel_begin);
    text(thought_label);
    text(content);
    if (!content.empty()) text("\n");
    marker(markers_.channel_end);
  }

  /// A run of the assistant's messages, which share one turn.
  void model_turn(std::span<const Message> messages, bool with_thoughts) {
    begin_turn(Role::assistant);
    for (const Message& message : messages) {
      if (with_thoughts && !message.thought.empty()) thought(message.thought);
      text(utf8::trim(without_thoughts(message.text)));
    }
    end_turn();
  }

  void plain_turn(const Message& message) {
    begin_turn(message.role);
    text(utf8::trim(message.text));
    end_turn();
  }

  std::vector<Token> finish() && {
    flush();
    return std::move(tokens_);
  }

 private:
  void text(std::string_view piece) { stretch_ += piece; }

  void marker(Token token) {
    flush();
    tokens_.push_back(token);
  }

  void flush() {
    const std::vector<Token> encoded = vocabulary_.encode(stretch_);
    tokens_.insert(tokens_.end(), encoded.begin(), encoded.end());
    stretch_.clear();
  }

  const Vocabulary& vocabulary_;
  const ChatMarkers& markers_;
  std::vector<Token> tokens_;
  std::string stretch_;
};

/// Writes the system turn, if there is one, and returns the rest of the history.
std::span<const Message> write_system(PromptWriter& writer, std::span<const Message> history,
                                      const ChatOptions& options) {
  if (options.system.empty() && !history.empty() && history.front().role == Role::system) {
    writer.system_turn(history.front().text, options.thinking);
    return history.subspan(1);
  }
  if (options.thinking || !options.system.empty()) {
    writer.system_turn(options.system, options.thinking);
  }
  return history;
}

void write_turns(PromptWriter& writer, std::span<const Message> history) {
  // Thoughts last only until the user next speaks.
  std::size_t thoughts_from = history.size();
  while (thoughts_from > 0 && history[thoughts_from - 1].role != Role::user) --thoughts_from;

  for (std::size_t begin = 0, end = 0; begin < history.size(); begin = end) {
    end = begin + 1;
    if (history[begin].role == Role::assistant) {
      while (end < history.size() && history[end].role == Role::assistant) ++end;
      writer.model_turn(history.subspan(begin, end - begin), begin >= thoughts_from);
    } else {
      writer.plain_turn(history[begin]);
    }
  }
}

}  // namespace

ChatFormat::ChatFormat(const gguf::File& file, std::shared_ptr<const Vocabulary> vocabulary)
    : vocabulary_(std::move(vocabulary)),
      markers_(find_markers(file, *vocabulary_)),
      needs_empty_thought_(needs_empty_thought(file)) {}

std::vector<Token> ChatFormat::prompt(std::span<const Message> history,
                                      const ChatOptions& options) const {
  PromptWriter writer(*this);
  write_turns(writer, write_system(writer, history, options));
  writer.begin_turn(Role::assistant);
  if (needs_empty_thought_ && !options.thinking) writer.thought({});
  return std::move(writer).finish();
}

}  // namespace carat
