#include "engine/text/reply_parser.h"

#include <utility>

namespace carat {

Delta ReplyParser::push(Token token) {
  if (!options_.raw && format_.vocabulary().is_special(token)) {
    take_marker(token);
  } else {
    std::string bytes;
    format_.vocabulary().append_bytes(token, bytes);
    add(bytes);
  }
  return take_delta();
}

Delta ReplyParser::finish() {
  begin(Part::answer);
  return take_delta();
}

void ReplyParser::take_marker(Token token) {
  const ChatMarkers& markers = format_.markers();
  if (token == markers.channel_begin) {
    begin(Part::label);
  } else if (token == markers.channel_end) {
    begin(Part::answer);
  } else if (token == markers.call_begin && options_.with_calls) {
    begin(Part::answer);
    call_.emplace();
  } else if (token == markers.quote && call_) {
    call_->quote();
  } else if (token == markers.call_end && call_) {
    message_.calls.push_back(call_->call());
    call_.reset();
  }
}

void ReplyParser::add(std::string_view bytes) {
  if (call_) return call_->add(bytes);
  if (part_ != Part::label) {
    stream_.push(bytes, destination());
    return;
  }
  label_ += bytes;
  if (label_.starts_with(thought_label)) {
    label_.erase(0, thought_label.size());
  } else if (thought_label.starts_with(label_)) {
    return;
  }
  part_ = Part::thought;
  stream_.push(std::exchange(label_, {}), destination());
}

void ReplyParser::begin(Part part) {
  // A label that lacks only its newline is still the label.
  if (label_.size() + 1 < thought_label.size()) message_.thought += label_;
  label_.clear();
  stream_.finish(destination());
  part_ = part;
}

std::string& ReplyParser::destination() {
  return part_ == Part::answer ? message_.text : message_.thought;
}

Delta ReplyParser::take_delta() {
  const auto take = [](std::string_view all, std::size_t& taken) {
    return all.substr(std::exchange(taken, all.size()));
  };
  return {take(message_.text, text_taken_), take(message_.thought, thought_taken_),
          std::span(message_.calls).subspan(std::exchange(calls_taken_, message_.calls.size()))};
}

}  // namespace carat
