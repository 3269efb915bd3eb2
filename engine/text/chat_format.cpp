#include "engine/text/chat_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "engine/text/audio_pieces.h"
#include "engine/text/tool_format.h"
#include "engine/text/utf8.h"

namespace carat {
namespace {

constexpr std::string_view channel_begin = "<|channel>";
constexpr std::string_view channel_end = "<channel|>";

std::optional<MediaMarkers> find_media_markers(const Vocabulary& vocabulary,
                                               std::string_view kind) {
  const auto begin = vocabulary.find(fmt::format("<|{}>", kind));
  const auto placeholder = vocabulary.find(fmt::format("<|{}|>", kind));
  const auto end = vocabulary.find(fmt::format("<{}|>", kind));
  if (!begin || !placeholder || !end) return std::nullopt;
  return MediaMarkers{*begin, *placeholder, *end};
}

ChatMarkers find_markers(const gguf::File& file, const Vocabulary& vocabulary) {
  const auto find = [&](std::string_view spelling) { return vocabulary.require(file, spelling); };
  return {find("<|turn>"),
          find("<turn|>"),
          find("<|think|>"),
          find(channel_begin),
          find(channel_end),
          find("<|tool>"),
          find("<tool|>"),
          find("<|tool_call>"),
          find("<tool_call|>"),
          find("<|tool_response>"),
          find("<tool_response|>"),
          find("<|\"|>"),
          find_media_markers(vocabulary, "image"),
          find_media_markers(vocabulary, "audio")};
}

bool has_per_layer_embeddings(const gguf::File& file) {
  return file.get<int>("gemma4.embedding_length_per_layer_input", 0) != 0;
}

/// The 12B model and larger ones need it. They are also those without per-layer embeddings.
bool needs_empty_thought(const gguf::File& file) {
  if (const gguf::Value* source = file.find("tokenizer.chat_template")) {
    return source->as<std::string_view>().find(R"(<|channel>thought\n<channel|>)") !=
           std::string_view::npos;
  }
  return !has_per_layer_embeddings(file);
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
  if (role == Role::system) return "system";
  if (role == Role::developer) return "developer";
  return role == Role::user ? "user" : "model";
}

void begin_turn(PromptWriter& out, Role role) {
  out.marker(out.markers().turn_begin).text(role_name(role)).text("\n");
}

void end_turn(PromptWriter& out) { out.marker(out.markers().turn_end).text("\n"); }

void begin_thought(PromptWriter& out) {
  out.marker(out.markers().channel_begin).text(thought_label);
}

void check_offsets(const auto& attachments, const std::string& text, std::string_view what) {
  std::size_t previous = 0;
  for (const auto& attachment : attachments) {
    const std::size_t offset = attachment.offset;
    if (offset < previous || offset > text.size()) {
      throw Error(fmt::format("expected {}'s offset from {} to {}, found {}", what, previous,
                              text.size(), offset));
    }
    if ((text[offset] & 0xC0) == 0x80)
      throw Error(fmt::format("{}'s offset, {}, is inside a character", what, offset));
    previous = offset;
  }
}

void check_attachments(const Message& message) {
  const bool has_any = !message.images.empty() || !message.audio.empty();
  if (has_any && message.role != Role::user && message.role != Role::tool)
    throw Error("only a user's message or a tool's result may have images or audio");
}

void write_placeholders(PromptWriter& out, const std::optional<MediaMarkers>& markers,
                        std::string_view kind, int count) {
  if (!markers)
    throw Error(fmt::format("the model's vocabulary lacks <|{0}>, <|{0}|> or <{0}|>", kind));
  out.marker(markers->begin);
  for (int i = 0; i < count; ++i) out.marker(markers->placeholder);
  out.marker(markers->end);
}

void write_attachment(PromptWriter& out, const PlacedAttachment& attachment) {
  if (attachment.image != nullptr)
    return write_placeholders(out, out.markers().image, "image", attachment.image->tokens());
  for (const auto piece : divide_into_pieces(attachment.audio->samples()))
    write_placeholders(out, out.markers().audio, "audio", out.format().audio_tokens(piece));
}

void write_content(PromptWriter& out, const Message& message) {
  const std::string_view text = message.text;
  std::size_t at = 0;
  for (const PlacedAttachment& attachment : attachments_of(message)) {
    out.text(trim_white_space(text.substr(at, attachment.offset - at)));
    write_attachment(out, attachment);
    at = attachment.offset;
  }
  out.text(trim_white_space(text.substr(at)));
}

/// Writes the system turn, if there is one, and returns the rest of the history.
std::span<const Message> write_system(PromptWriter& out, std::span<const Message> history,
                                      const ChatOptions& options) {
  const bool is_in_history =
      options.system.empty() && !history.empty() &&
      (history.front().role == Role::system || history.front().role == Role::developer);
  if (!is_in_history && !options.thinking && options.system.empty() && options.tools.empty())
    return history;

  begin_turn(out, Role::system);
  if (options.thinking) out.marker(out.markers().think).text("\n");
  out.text(trim_white_space(is_in_history ? history.front().text : options.system));
  write_declarations(out, options.tools);
  end_turn(out);
  return history.subspan(is_in_history ? 1 : 0);
}

/// A result may have lost its call, as when a client drops the oldest messages.
void write_results(PromptWriter& out, std::span<const ToolCall> calls,
                   std::span<const Message> results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Message& result = results[i];
    // Some programs give every call the same id, or none.
    auto call = calls.begin() + static_cast<std::ptrdiff_t>(std::min(i, calls.size()));
    if (!result.call_id.empty() && (call == calls.end() || call->id != result.call_id)) {
      const auto named = std::ranges::find(calls, result.call_id, &ToolCall::id);
      if (named != calls.end()) call = named;
    }
    write_result(out, call != calls.end() ? call->name : "", result.text);
    for (const PlacedAttachment& attachment : attachments_of(result))
      write_attachment(out, attachment);
  }
}

/// Where the messages written so far have left off.
enum class TurnState { between_turns, in_answer, before_results, after_results };

TurnState write_answer(PromptWriter& out, const Message& message, std::span<const Message> results,
                       bool with_thought) {
  if (with_thought && !message.thought.empty()) {
    begin_thought(out);
    out.text(message.thought).text("\n").marker(out.markers().channel_end);
  }
  for (const ToolCall& call : message.calls) write_call(out, call);
  write_results(out, message.calls, results);
  const std::string text(trim_white_space(without_thoughts(message.text)));
  out.text(text);

  if (message.calls.empty()) return TurnState::in_answer;
  if (!results.empty()) return text.empty() ? TurnState::after_results : TurnState::in_answer;
  out.marker(out.markers().result_begin);
  return TurnState::before_results;
}

TurnState write_turns(PromptWriter& out, std::span<const Message> history) {
  // Thoughts last only until the user next speaks.
  std::size_t thoughts_from = history.size();
  while (thoughts_from > 0 && history[thoughts_from - 1].role != Role::user) --thoughts_from;

  TurnState state = TurnState::between_turns;
  for (std::size_t at = 0, end = 0; at < history.size(); at = end) {
    const Message& message = history[at];
    end = at + 1;
    if (message.role == Role::tool) {
      if (state == TurnState::between_turns) begin_turn(out, Role::assistant);
      write_results(out, {}, {&message, 1});
      state = TurnState::after_results;
      continue;
    }
    if (message.role == Role::assistant) {
      while (!message.calls.empty() && end < history.size() && history[end].role == Role::tool)
        ++end;
      if (state == TurnState::between_turns) begin_turn(out, Role::assistant);
      state =
          write_answer(out, message, history.subspan(at + 1, end - at - 1), at >= thoughts_from);
      continue;
    }
    if (state == TurnState::in_answer || state == TurnState::after_results) end_turn(out);
    begin_turn(out, message.role);
    write_content(out, message);
    end_turn(out);
    state = TurnState::between_turns;
  }
  return state;
}

/// Writes the start of the answer: whatever thought the template gives it, and what there is of a
/// message that is continued. That is not trimmed, so that what follows joins it.
void begin_answer(PromptWriter& out, const Message& so_far, bool has_thought, bool may_think) {
  if (has_thought) {
    begin_thought(out);
    out.text(so_far.thought);
    const bool is_cut = !so_far.thought.empty() && !so_far.thought.ends_with('\n');
    if (may_think && so_far.text.empty()) return;
    out.text(is_cut ? "\n" : "").marker(out.markers().channel_end);
  }
  out.text(without_thoughts(so_far.text));
}

}  // namespace

std::vector<PlacedAttachment> attachments_of(const Message& message) {
  check_offsets(message.images, message.text, "an image");
  check_offsets(message.audio, message.text, "a clip");
  std::vector<PlacedAttachment> attachments;
  attachments.reserve(message.images.size() + message.audio.size());
  for (const auto& [image, offset] : message.images) attachments.push_back({offset, &image});
  for (const auto& [audio, offset] : message.audio)
    attachments.push_back({offset, nullptr, &audio});
  std::ranges::stable_sort(attachments, {}, &PlacedAttachment::offset);
  return attachments;
}

ChatFormat::ChatFormat(const gguf::File& file, std::shared_ptr<const Vocabulary> vocabulary)
    : vocabulary_(std::move(vocabulary)),
      markers_(find_markers(file, *vocabulary_)),
      needs_empty_thought_(needs_empty_thought(file)),
      conformer_audio_(has_per_layer_embeddings(file)) {}

std::vector<Token> ChatFormat::prompt(std::span<const Message> history, const ChatOptions& options,
                                      std::size_t max_tokens) const {
  std::ranges::for_each(history, check_attachments);
  Message so_far;
  if (continues_message(history, options)) {
    so_far = history.back();
    history = history.first(history.size() - 1);
    if (!so_far.calls.empty()) {
      throw Error(
          "continue_final_message: the last message has tool calls, so their results must follow");
    }
  }

  PromptWriter out(*this, max_tokens);
  const TurnState state = write_turns(out, write_system(out, history, options));
  if (state == TurnState::in_answer) end_turn(out);
  const bool is_new_turn = state == TurnState::in_answer || state == TurnState::between_turns;
  if (is_new_turn) begin_turn(out, Role::assistant);

  const bool may_think = options.thinking && options.thinking_budget != 0;
  const bool has_thought =
      !so_far.thought.empty() || (state == TurnState::after_results && options.thinking) ||
      (is_new_turn && !may_think && (options.thinking || needs_empty_thought_));
  begin_answer(out, so_far, has_thought, may_think);
  return std::move(out).finish();
}

std::string ChatFormat::text_so_far(std::span<const Token> prompt) const {
  const std::span<const Token> tail = from_last_marker(prompt);
  if (tail.empty()) return {};
  std::string text;
  for (const Token token : tail.subspan(1)) vocabulary_->append_bytes(token, text);
  // After these two markers, the first line is the role or the label.
  if (tail.front() == markers_.turn_begin || tail.front() == markers_.channel_begin)
    text.erase(0, text.find('\n') + 1);
  return text;
}

int ChatFormat::audio_tokens(std::span<const float> samples) const {
  // The conformer's spectrogram has no frame for the last 10 ms.
  const int unheard = conformer_audio_ ? audio_token_samples / 4 : 0;
  const int heard = static_cast<int>(samples.size()) - unheard;
  return (heard + audio_token_samples - 1) / audio_token_samples;
}

bool ChatFormat::ends_in_thought(std::span<const Token> prompt) const {
  const std::span<const Token> tail = from_last_marker(prompt);
  return !tail.empty() && tail.front() == markers_.channel_begin;
}

std::span<const Token> ChatFormat::from_last_marker(std::span<const Token> prompt) const {
  const auto last = std::find_if(prompt.rbegin(), prompt.rend(),
                                 [&](Token token) { return vocabulary_->is_special(token); });
  return prompt.last(last == prompt.rend() ? 0 : last - prompt.rbegin() + 1);
}

}  // namespace carat
