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
  if (part_ == Part::string) return add_to_string(bytes);
  for (const char byte : bytes) add(byte);
}

void CallParser::quote() {
  add_quotation_mark();
  part_ = part_ == Part::string ? Part::value : Part::string;
}

void CallParser::add_to_string(std::string_view bytes) {
  std::string characters;
  decoder_.push(bytes, characters);
  add_escaped(characters);
}

void CallParser::add_quotation_mark() {
  std::string rest;
  decoder_.finish(rest);
  add_escaped(rest);
  json_ += '"';
}

void CallParser::add_escaped(std::string_view characters) {
  const std::string quoted = to_json_string(characters);
  json_.append(quoted, 1, quoted.size() - 2);
}

void CallParser::add(char byte) {
  if (part_ == Part::name && byte != '{') {
    name_ += byte;
  } else if (part_ == Part::bare_key && byte == ':') {
    add_quotation_mark();
    add_to_value(byte);
  } else if (part_ == Part::bare_key) {
    add_to_string({&byte, 1});
  } else if (part_ == Part::before_key && byte != '}' && byte != ' ') {
    add_quotation_mark();
    add_to_string({&byte, 1});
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

ReplyParser::Options ReplyParser::Options::for_chat(const ChatFormat& format,
                                                    std::span<const Token> prompt,
                                                    const ChatOptions& options) {
  const std::string so_far = format.text_so_far(prompt);
  const Token last = prompt.empty() ? format.vocabulary().bos() : prompt.back();
  const bool in_thought = format.ends_in_thought(prompt);
  Options result = {.in_thought = in_thought,
                    .with_calls = !options.tools.empty(),
                    .stream_calls = options.stream_calls,
                    .expects_thought = last == format.markers().result_end ||
                                       (options.thinking && last != format.markers().channel_end),
                    .is_continued = !in_thought && !so_far.empty(),
                    .at_line_start = so_far.empty() || so_far.ends_with('\n')};
  const ToolUse& use = options.tool_use;
  for (const Tool& tool : options.tools) {
    if (use.mode != ToolUse::Mode::none && (use.only.empty() || use.only == tool.name))
      result.call_openings.push_back("call:" + tool.name);
  }
  return result;
}

Delta ReplyParser::push(Token token) {
  unmarked_call_.clear();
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
    if (held_ == thought_label || held_ + '\n' == thought_label) held_.clear();
    begin(Part::answer);
  } else if (token == markers.call_begin && options_.with_calls) {
    begin(Part::answer);
    begin_call();
  } else if (token == markers.quote && call_) {
    call_->quote();
  } else if (token == markers.call_end && call_) {
    message_.calls.push_back({call_->name(), call_->arguments()});
    call_.reset();
  }
}

void ReplyParser::add(std::string_view bytes) {
  if (call_) return call_->add(bytes);
  if (options_.raw) return decoder_.push(bytes, message_.text);
  if (part_ == Part::answer) return add_to_answer(bytes);
  if (part_ == Part::label) return add_to_label(bytes);
  decoder_.push(bytes, message_.thought);
  ++num_thought_tokens_;
}

void ReplyParser::add_to_answer(std::string_view bytes) {
  held_ += bytes;
  if (message_.text.empty() && !options_.is_continued) {
    if (options_.expects_thought && held_.starts_with(thought_label)) {
      part_ = Part::label;
      return add_to_label(std::exchange(held_, {}));
    }
    if (thought_label.starts_with(held_)) return;
  }
  if (options_.at_line_start) {
    if (std::ranges::count(options_.call_openings, held_) > 0) {
      unmarked_call_ = std::exchange(held_, {});
      begin_call();
      return call_->add(unmarked_call_);
    }
    const auto may_follow = [&](const std::string& opening) { return opening.starts_with(held_); };
    if (std::ranges::any_of(options_.call_openings, may_follow)) return;
  }
  options_.at_line_start = held_.ends_with('\n');
  decoder_.push(std::exchange(held_, {}), message_.text);
}

void ReplyParser::add_to_label(std::string_view bytes) {
  label_ += bytes;
  if (label_.starts_with(thought_label)) {
    label_.erase(0, thought_label.size());
  } else if (thought_label.starts_with(label_)) {
    return;
  }
  part_ = Part::thought;
  if (!label_.empty()) ++num_thought_tokens_;
  decoder_.push(std::exchange(label_, {}), message_.thought);
}

void ReplyParser::begin(Part part) {
  // A label that lacks only its newline is still the label.
  if (label_.size() + 1 < thought_label.size()) message_.thought += label_;
  label_.clear();
  decoder_.push(std::exchange(held_, {}), destination());
  decoder_.finish(destination());
  if (part_ != Part::answer) {
    options_.expects_thought = false;
    options_.at_line_start = true;
  }
  part_ = part;
}

void ReplyParser::begin_call() {
  call_.emplace();
  arguments_taken_ = 0;
}

std::string& ReplyParser::destination() {
  return part_ == Part::answer ? message_.text : message_.thought;
}

std::span<const CallDelta> ReplyParser::take_call_delta() {
  if (!options_.stream_calls || !call_ || call_->arguments().size() == arguments_taken_) return {};
  call_delta_ = {static_cast<int>(message_.calls.size()), arguments_taken_ > 0 ? "" : call_->name(),
                 call_->arguments().substr(arguments_taken_)};
  arguments_taken_ = call_->arguments().size();
  return {&call_delta_, 1};
}

Delta ReplyParser::take_delta() {
  const auto take = [](std::string_view all, std::size_t& taken) {
    return all.substr(std::exchange(taken, all.size()));
  };
  const std::size_t first_call = std::exchange(calls_taken_, message_.calls.size());
  return {.text = take(message_.text, text_taken_),
          .thought = take(message_.thought, thought_taken_),
          .calls = std::span(message_.calls).subspan(first_call),
          .call_deltas = take_call_delta()};
}

ReplyBuilder::ReplyBuilder(const ChatFormat& format, std::span<const Token> prompt,
                           const ChatOptions& options)
    : ReplyBuilder(format, ReplyParser::Options::for_chat(format, prompt, options), options.stop) {}

ReplyBuilder::ReplyBuilder(const ChatFormat& format, std::vector<std::string> stops)
    : ReplyBuilder(format, {.raw = true}, std::move(stops)) {}

ReplyBuilder::ReplyBuilder(const ChatFormat& format, ReplyParser::Options options,
                           std::vector<std::string> stops)
    : parser_(format, std::move(options)), stops_(std::move(stops)) {
  check_stops(stops_);
}

bool ReplyBuilder::push(const SampledToken& sampled, const Chat::OnDelta& on_delta) {
  if (sampled.is_end) return true;
  const bool was_in_answer = parser_.is_in_answer();
  const bool was_holding_text = parser_.is_holding_text();
  const Delta delta = parser_.push(sampled.token);
  if (was_holding_text && !parser_.is_holding_text() && delta.text.empty()) {
    logprobs_.resize(logprobs_delivered_);  // what was held was not text after all
  } else if (sampled.logprobs && was_in_answer && parser_.is_in_answer()) {
    logprobs_.push_back(*sampled.logprobs);
  }
  deliver(delta, deliverable_size(), on_delta);
  return stop_string_.empty();
}

Reply ReplyBuilder::finish(const Generation& generation, const Chat::OnDelta& on_delta) && {
  if (stop_string_.empty()) {
    const Delta rest = parser_.finish();
    const std::size_t before_stop = deliverable_size();
    deliver(rest, stop_string_.empty() ? parser_.message().text.size() : before_stop, on_delta);
  }
  Reply reply = {.message = parser_.message(),
                 .finish = stop_string_.empty() ? generation.finish : Finish::end,
                 .statistics = generation.statistics,
                 .logprobs = std::move(logprobs_),
                 .reason = reason_for(generation.finish),
                 .stop_string = stop_string_};
  reply.message.text.resize(text_delivered_);
  reply.statistics.thought_tokens = parser_.num_thought_tokens();
  return reply;
}

FinishReason ReplyBuilder::reason_for(Finish finish) const {
  if (!stop_string_.empty()) return FinishReason::stop_string;
  if (finish == Finish::length) return FinishReason::length;
  if (finish == Finish::context) return FinishReason::context;
  if (finish == Finish::stopped) return FinishReason::stopped;
  return parser_.message().calls.empty() ? FinishReason::end_of_turn : FinishReason::tool_calls;
}

/// Returns how much of the text comes before the first stop string, or the possible start of one.
std::size_t ReplyBuilder::deliverable_size() {
  const std::string_view fresh = std::string_view(parser_.message().text).substr(text_delivered_);
  std::size_t size = fresh.size();
  for (const std::string& stop : stops_) {
    if (const std::size_t at = fresh.find(stop); at < size) {
      size = at;
      stop_string_ = stop;
    }
  }
  for (std::size_t at = 0; at < size && stop_string_.empty(); ++at) {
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
  if (!parser_.is_holding_text()) {
    delta.logprobs =
        std::span(logprobs_).subspan(std::exchange(logprobs_delivered_, logprobs_.size()));
  }
  const bool is_empty = delta.text.empty() && delta.thought.empty() && delta.calls.empty() &&
                        delta.logprobs.empty() && delta.call_deltas.empty();
  if (on_delta && !is_empty) on_delta(delta);
}

}  // namespace carat
