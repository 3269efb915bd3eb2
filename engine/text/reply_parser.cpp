#include "engine/text/reply_parser.h"

#include <utility>

namespace carat {

Delta ReplyParser::push(Token token) {
  if (token == format_.markers().channel_begin) {
    begin(Part::label);
  } else if (token == format_.markers().channel_end) {
    begin(Part::answer);
  } else if (!format_.vocabulary().is_special(token)) {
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

void ReplyParser::add(std::string_view bytes) {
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
  return {take(message_.text, text_taken_), take(message_.thought, thought_taken_)};
}

}  // namespace carat
