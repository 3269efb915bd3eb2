#include "examples/carat/server/block_writer.h"

#include <fmt/format.h>

#include <utility>

namespace carat::serve {

std::string BlockWriter::body(std::span<const Reply> replies, const Statistics& /*usage*/) {
  using Kind = AnswerBlock::Kind;
  reply_ = replies.front();
  const Message& message = reply_.message;
  if (!message.thought.empty()) add_block(Kind::thought).content = message.thought;
  if (!message.text.empty()) {
    add_block(Kind::text).content = message.text;
    blocks_.back().logprobs = reply_.logprobs;
  }
  if (!blocks_.empty() && message.calls.empty())
    blocks_.back().is_cut_short = reply_.finish != Finish::end;
  for (const ToolCall& call : message.calls)
    add_block(Kind::call, call.name).content = call.arguments;
  return whole_body();
}

std::string BlockWriter::delta(const Delta& delta) {
  using Kind = AnswerBlock::Kind;
  std::string events;
  if (!delta.thought.empty()) events += write(Kind::thought, {}, delta.thought);
  if (!delta.text.empty() || !delta.logprobs.empty())
    events += write(Kind::text, {}, delta.text, delta.logprobs);
  for (const CallDelta& piece : delta.call_deltas)
    events += write(Kind::call, piece.name, piece.arguments);
  if (!delta.calls.empty()) events += close_block();
  return events;
}

std::string BlockWriter::end_choice(const Reply& reply) {
  reply_ = reply;
  if (is_last_open_) blocks_.back().is_cut_short = reply.finish != Finish::end;
  return close_block();
}

AnswerBlock& BlockWriter::add_block(AnswerBlock::Kind kind, const std::string& name) {
  blocks_.push_back({.kind = kind, .index = static_cast<int>(blocks_.size()), .name = name});
  return blocks_.back();
}

/// Adds the piece to the open block, or begins a new one. Only a call's first piece has a name.
std::string BlockWriter::write(AnswerBlock::Kind kind, const std::string& name,
                               std::string_view piece, std::span<const Logprobs> logprobs) {
  std::string events;
  if (!is_last_open_ || blocks_.back().kind != kind || !name.empty()) {
    events = close_block();
    events += begin_block(add_block(kind, name));
    is_last_open_ = true;
  }
  if (piece.empty() && logprobs.empty()) return events;
  AnswerBlock& block = blocks_.back();
  block.content += piece;
  block.logprobs.insert(block.logprobs.end(), logprobs.begin(), logprobs.end());
  return events + extend_block(block, piece, logprobs);
}

std::string BlockWriter::close_block() {
  return std::exchange(is_last_open_, false) ? end_block(blocks_.back()) : "";
}

}  // namespace carat::serve
