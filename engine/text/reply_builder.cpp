#include "engine/text/reply_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/text/json.h"

namespace carat {
namespace {

constexpr std::size_t max_stops = 64;
constexpr std::size_t max_stop_bytes = 1024;

void check_stops(std::span<const std::string> stops) {
  if (stops.size() > max_stops)
    throw Error(
        fmt::format("stop: expected at most {} strings, found {}", max_stops, stops.size()));
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > max_stop_bytes)
      throw Error(
          fmt::format("stop: expected 1 to {} bytes, found {}", max_stop_bytes, stop.size()));
    if (first_character(stop).empty())
      throw Error("stop: a string must begin with a whole UTF-8 character");
  }
}

}  // namespace

void CallParser::add(std::string_view bytes) {
  for (const char byte : bytes) add(byte);
}

void CallParser::quote() {
  if (part_ == Part::string) json_ += to_json_string(std::exchange(string_, {}));
  part_ = part_ == Part::string ? Part::value : Part::string;
}

ToolCall CallParser::call() const { return {name_.substr(name_.find(':') + 1), json_}; }

void CallParser::add(char byte) {
  if (part_ == Part::name && byte != '{') {
    name_ += byte;
  } else if (part_ == Part::bare_key && byte == ':') {
    json_ += to_json_string(std::exchange(string_, {})) + ':';
    part_ = Part::value;
  } else if (part_ == Part::bare_key || part_ == Part::string) {
    string_ += byte;
  } else if (part_ == Part::before_key && byte != '}' && byte != ' ') {
    string_ += byte;
    part_ = Part::bare_key;
  } else if (byte != ' ') {
    add_to_value(byte);
  }
}

void CallParser::add_to_value(char byte) {
  json_ += byte;
  if (byte == '{' || byte == '[') open_ += byte;
  if ((byte == '}' || byte == ']') && !open_.empty()) open_.pop_back();
  part_ = (byte == '{' || byte == ',') && open_.ends_with('{') ? Part::before_key : Part::value;
}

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
    decoder_.push(bytes, destination());
    return;
  }
  label_ += bytes;
  if (label_.starts_with(thought_label)) {
    label_.erase(0, thought_label.size());
  } else if (thought_label.starts_with(label_)) {
    return;
  }
  part_ = Part::thought;
  decoder_.push(std::exchange(label_, {}), destination());
}

void ReplyParser::begin(Part part) {
  // A label that lacks only its newline is still the label.
  if (label_.size() + 1 < thought_label.size()) message_.thought += label_;
  label_.clear();
  decoder_.finish(destination());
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

ReplyBuilder::ReplyBuilder(const ChatFormat& format, std::span<const Token> prompt,
                           const ChatOptions& options)
    : ReplyBuilder(
          format,
          {.in_thought = format.ends_in_thought(prompt), .with_calls = !options.tools.empty()},
          options.stop) {}

ReplyBuilder::ReplyBuilder(const ChatFormat& format, std::vector<std::string> stops)
    : ReplyBuilder(format, {.raw = true}, std::move(stops)) {}

ReplyBuilder::ReplyBuilder(const ChatFormat& format, ReplyParser::Options options,
                           std::vector<std::string> stops)
    : parser_(format, options), stops_(std::move(stops)) {
  check_stops(stops_);
}

bool ReplyBuilder::push(const SampledToken& sampled, const Chat::OnDelta& on_delta) {
  if (sampled.is_end) return true;
  const bool was_in_answer = parser_.is_in_answer();
  const Delta delta = parser_.push(sampled.token);
  if (sampled.logprobs && was_in_answer && parser_.is_in_answer())
    logprobs_.push_back(*sampled.logprobs);
  deliver(delta, deliverable_size(), on_delta);
  return !is_stopped_;
}

Reply ReplyBuilder::finish(const Generation& generation, const Chat::OnDelta& on_delta) && {
  if (!is_stopped_) {
    const Delta rest = parser_.finish();
    deliver(rest, parser_.message().text.size(), on_delta);
  }
  Reply reply = {parser_.message(), is_stopped_ ? Finish::end : generation.finish,
                 generation.statistics, std::move(logprobs_)};
  reply.message.text.resize(text_delivered_);
  return reply;
}

/// Returns how much of the text comes before the first stop string, or the possible start of one.
std::size_t ReplyBuilder::deliverable_size() {
  const std::string_view fresh = std::string_view(parser_.message().text).substr(text_delivered_);
  std::size_t size = fresh.size();
  for (const std::string& stop : stops_) size = std::min(size, fresh.find(stop));
  is_stopped_ = size < fresh.size();
  for (std::size_t at = 0; at < size && !is_stopped_; ++at) {
    const auto may_follow = [&](const std::string& stop) {
      return stop.starts_with(fresh.substr(at));
    };
    if (std::ranges::any_of(stops_, may_follow)) size = at;
  }
  return text_delivered_ + size;
}

void ReplyBuilder::deliver(Delta delta, std::size_t text_end, const Chat::OnDelta& on_delta) {
  const std::size_t text_begin = std::exchange(text_delivered_, text_end);
  delta.text = std::string_view(parser_.message().text).substr(text_begin, text_end - text_begin);
  delta.logprobs =
      std::span(logprobs_).subspan(std::exchange(logprobs_delivered_, logprobs_.size()));
  const bool is_empty =
      delta.text.empty() && delta.thought.empty() && delta.calls.empty() && delta.logprobs.empty();
  if (on_delta && !is_empty) on_delta(delta);
}

}  // namespace carat
