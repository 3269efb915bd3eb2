#include "engine/text/reply_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace carat {
namespace {

constexpr std::size_t max_stops = 64;
constexpr std::size_t max_stop_bytes = 1024;

void check(std::span<const std::string> stops) {
  if (stops.size() > max_stops)
    throw Error(
        fmt::format("stop: expected at most {} strings, found {}", max_stops, stops.size()));
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > max_stop_bytes)
      throw Error(
          fmt::format("stop: expected 1 to {} bytes, found {}", max_stop_bytes, stop.size()));
    if (utf8::first_character(stop).kind != utf8::Kind::valid)
      throw Error("stop: a string must begin with a whole UTF-8 character");
  }
}

}  // namespace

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
  check(stops_);
}

bool ReplyBuilder::push(const Draw& draw, const Chat::OnDelta& on_delta) {
  if (draw.is_end) return true;
  const bool was_in_answer = parser_.is_in_answer();
  const Delta delta = parser_.push(draw.token);
  if (draw.logprobs && was_in_answer && parser_.is_in_answer()) logprobs_.push_back(*draw.logprobs);
  deliver(delta, settled_size(), on_delta);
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

/// How much of the text comes before the first stop string, or what may yet become one.
std::size_t ReplyBuilder::settled_size() {
  const std::string_view fresh = std::string_view(parser_.message().text).substr(text_delivered_);
  std::size_t settled = fresh.size();
  for (const std::string& stop : stops_) settled = std::min(settled, fresh.find(stop));
  is_stopped_ = settled < fresh.size();
  for (std::size_t at = 0; at < settled && !is_stopped_; ++at) {
    const auto may_follow = [&](const std::string& stop) {
      return stop.starts_with(fresh.substr(at));
    };
    if (std::ranges::any_of(stops_, may_follow)) settled = at;
  }
  return text_delivered_ + settled;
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
