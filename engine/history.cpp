#include "carat/history.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <utility>

#include "engine/multimodal/image_data.h"
#include "engine/text/base64.h"
#include "engine/text/chat_format.h"
#include "engine/text/json.h"

namespace carat {
namespace {

/// In the order of Role.
constexpr std::array<std::string_view, 5> role_names = {"system", "user", "assistant", "tool",
                                                        "developer"};

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::string image_to_json(const Image& image) {
  const ImageData& data = ImageData::of(image);
  return fmt::format(R"({{"type":"image","width":{},"height":{},"rgb":"{}"}})",
                     data.columns * ImageData::cell, data.rows * ImageData::cell,
                     to_base64(bytes_of(std::span(data.rgb))));
}

std::string audio_to_json(const Audio& audio) {
  return fmt::format(R"({{"type":"audio","samples":"{}"}})", to_base64(bytes_of(audio.samples())));
}

/// A message with attachments is a list of parts, whose order gives the offsets.
std::string content_to_json(const Message& message) {
  const std::string_view text = message.text;
  const std::vector<PlacedAttachment> attachments = attachments_of(message);
  if (attachments.empty()) return to_json_string(text);

  std::vector<std::string> parts;
  std::size_t at = 0;
  const auto add_text_up_to = [&](std::size_t end) {
    if (end == at) return;
    parts.push_back(
        fmt::format(R"({{"type":"text","text":{}}})", to_json_string(text.substr(at, end - at))));
    at = end;
  };
  for (const PlacedAttachment& attachment : attachments) {
    add_text_up_to(attachment.offset);
    parts.push_back(attachment.image != nullptr ? image_to_json(*attachment.image)
                                                : audio_to_json(*attachment.audio));
  }
  add_text_up_to(text.size());
  return fmt::format("[{}]", fmt::join(parts, ","));
}

std::string message_to_json(const Message& message) {
  std::string json =
      fmt::format(R"({{"role":"{}","content":{})",
                  role_names.at(static_cast<std::size_t>(message.role)), content_to_json(message));
  if (!message.thought.empty())
    json += R"(,"reasoning_content":)" + to_json_string(message.thought);
  if (!message.call_id.empty()) json += R"(,"tool_call_id":)" + to_json_string(message.call_id);
  std::vector<std::string> calls;
  calls.reserve(message.calls.size());
  for (const ToolCall& call : message.calls) {
    calls.push_back(fmt::format(
        R"({{"id":{},"type":"function","function":{{"name":{},"arguments":{}}}}})",
        to_json_string(call.id), to_json_string(call.name), to_json_string(call.arguments)));
  }
  if (!calls.empty()) json += fmt::format(R"(,"tool_calls":[{}])", fmt::join(calls, ","));
  return json + '}';
}

/// A value of the history, with its path for messages.
class HistoryField {
 public:
  HistoryField(const Json& value, std::string path) : value_(value), path_(std::move(path)) {}

  bool is(Json::Kind kind) const { return value_.is(kind); }

  HistoryField operator[](std::string_view name) const {
    expect(Json::Kind::object, "an object");
    return {value_[name], fmt::format("{}.{}", path_, name)};
  }

  std::vector<HistoryField> items() const {
    expect(Json::Kind::array, "an array");
    std::vector<HistoryField> fields;
    fields.reserve(value_.items.size());
    for (const Json& item : value_.items)
      fields.emplace_back(item, fmt::format("{}[{}]", path_, fields.size()));
    return fields;
  }

  const std::string& string() const {
    expect(Json::Kind::string, "a string");
    return value_.text;
  }

  std::string optional_string() const { return is(Json::Kind::null) ? "" : string(); }

  int integer() const {
    expect(Json::Kind::number, "an integer");
    int number = 0;
    const char* const end = value_.text.data() + value_.text.size();
    const auto [stop, error] = std::from_chars(value_.text.data(), end, number);
    if (error != std::errc() || stop != end) refuse("an integer");
    return number;
  }

  std::string base64() const {
    std::optional<std::string> bytes = from_base64(string());
    if (!bytes) refuse("base64");
    return std::move(*bytes);
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw Error(fmt::format("{}: expected {}", path_, expected));
  }

 private:
  void expect(Json::Kind kind, std::string_view name) const {
    if (!is(kind)) refuse(name);
  }

  const Json& value_;
  std::string path_;
};

Image image_from_json(const HistoryField& part) {
  const auto cells_along = [&](std::string_view side) {
    const int pixels = part[side].integer();
    if (pixels <= 0 || pixels % ImageData::cell != 0 || pixels > Image::max_side)
      part[side].refuse(fmt::format("a multiple of {} up to {}", ImageData::cell, Image::max_side));
    return pixels / ImageData::cell;
  };
  ImageData data = {cells_along("width"), cells_along("height"), {}};
  if (data.tokens() > ImageData::max_tokens)
    part.refuse(fmt::format("an image of at most {} tokens", ImageData::max_tokens));
  const std::string rgb = part["rgb"].base64();
  const std::size_t bytes = ImageData::bytes_per_token * data.tokens();
  if (rgb.size() != bytes) part["rgb"].refuse(fmt::format("{} bytes, found {}", bytes, rgb.size()));
  data.rgb.assign(rgb.begin(), rgb.end());
  return std::move(data).into_image();
}

Audio audio_from_json(const HistoryField& part) {
  const std::string bytes = part["samples"].base64();
  if (bytes.empty() || bytes.size() % sizeof(float) != 0)
    part["samples"].refuse(fmt::format("floats of 4 bytes, found {} bytes", bytes.size()));
  std::vector<float> samples(bytes.size() / sizeof(float));
  std::memcpy(samples.data(), bytes.data(), bytes.size());
  try {
    return Audio(samples);
  } catch (const Error& error) {
    part["samples"].refuse(fmt::format("a valid clip: {}", error.what()));
  }
}

void read_content(const HistoryField& content, Message& message) {
  if (!content.is(Json::Kind::array)) {
    message.text = content.optional_string();
    return;
  }
  for (const HistoryField& part : content.items()) {
    if (const std::string& type = part["type"].string(); type == "text") {
      message.text += part["text"].string();
    } else if (type == "image") {
      message.images.push_back({image_from_json(part), message.text.size()});
    } else if (type == "audio") {
      message.audio.push_back({audio_from_json(part), message.text.size()});
    } else {
      part["type"].refuse("text, image or audio");
    }
  }
}

Message message_from_json(const HistoryField& field) {
  const auto role = std::ranges::find(role_names, field["role"].string());
  if (role == role_names.end())
    field["role"].refuse(fmt::format("one of {}", fmt::join(role_names, ", ")));
  Message message = {.role = static_cast<Role>(role - role_names.begin()),
                     .thought = field["reasoning_content"].optional_string(),
                     .call_id = field["tool_call_id"].optional_string()};
  read_content(field["content"], message);
  if (field["tool_calls"].is(Json::Kind::null)) return message;
  for (const HistoryField& call : field["tool_calls"].items()) {
    const HistoryField function = call["function"];
    message.calls.push_back({function["name"].string(), function["arguments"].optional_string(),
                             call["id"].optional_string()});
  }
  return message;
}

}  // namespace

std::string history_to_json(std::span<const Message> history) {
  std::string json = "[";
  for (const Message& message : history)
    json += (json.size() > 1 ? ",\n" : "\n") + message_to_json(message);
  return json + "\n]\n";
}

std::vector<Message> history_from_json(std::string_view json) {
  // JSON begins with an ASCII character, so a wider encoding has a zero byte in or after its BOM.
  if (json.substr(0, 4).find('\0') != std::string_view::npos)
    throw Error("history: expected JSON in UTF-8, found UTF-16, UTF-32 or binary data");
  const Json document = Json::parse(json, "history");
  std::vector<Message> history;
  for (const HistoryField& field : HistoryField(document, "history").items())
    history.push_back(message_from_json(field));
  return history;
}

}  // namespace carat
