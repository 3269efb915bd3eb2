#include "engine/bindings/python/convert.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <type_traits>

namespace carat::python {
namespace {

constexpr std::array role_names = {"system", "user", "assistant", "tool", "developer"};
constexpr std::array tool_use_names = {"auto", "none", "required"};
constexpr std::array finish_names = {"end_of_turn", "stop_string", "tool_calls",
                                     "length",      "context",     "stopped"};

[[noreturn]] void refuse_type(const char* name, std::string_view expected, nb::handle found) {
  throw nb::type_error(
      fmt::format("{}: expected {}, found {:.80}", name, expected, nb::repr(found).c_str())
          .c_str());
}

template <typename T>
T to_value(nb::handle object, const char* name) {
  if constexpr (std::is_same_v<T, std::string>) {
    return to_string(object, name);
  } else {
    T value = {};
    if (nb::try_cast(object, value)) return value;
    if constexpr (std::is_same_v<T, bool>) refuse_type(name, "a bool", object);
    refuse_type(name, std::is_integral_v<T> ? "an int within its range" : "a float", object);
  }
}

template <typename T>
T field(nb::handle object, const char* name) {
  return to_value<T>(object.attr(name), name);
}

template <typename T>
std::optional<T> optional_field(nb::handle object, const char* name) {
  if (object.attr(name).is_none()) return std::nullopt;
  return field<T>(object, name);
}

/// A JSON Schema may be given as a dict or as its text.
std::optional<std::string> schema_field(nb::handle object, const char* name) {
  const nb::object schema = object.attr(name);
  if (schema.is_none()) return std::nullopt;
  if (nb::isinstance<nb::str>(schema)) return to_string(schema, name);
  if (!nb::isinstance<nb::dict>(schema)) refuse_type(name, "a dict or a str", schema);
  return to_string(package_type("dump_json")(schema), name);
}

void require_instance(nb::handle object, const char* type, const char* name) {
  if (!nb::isinstance(object, package_type(type)))
    refuse_type(name, fmt::format("a carat.{}", type), object);
}

/// Python counts an offset in characters, and the library in bytes.
std::size_t to_offset(nb::handle attachment, nb::handle text) {
  const auto offset = field<Py_ssize_t>(attachment, "offset");
  if (offset < 0 || offset > static_cast<Py_ssize_t>(nb::len(text))) {
    throw nb::value_error(
        fmt::format("offset: expected 0 to {}, found {}", nb::len(text), offset).c_str());
  }
  return to_string(text[nb::slice(offset)], "text").size();
}

Attachment to_attachment(nb::handle attachment, nb::handle text) {
  require_instance(attachment, "Attachment", "images");
  const nb::object image = attachment.attr("image");
  if (!nb::isinstance<Image>(image)) refuse_type("image", "a carat.Image", image);
  return {nb::cast<Image>(image), to_offset(attachment, text)};
}

AudioAttachment to_audio_attachment(nb::handle attachment, nb::handle text) {
  require_instance(attachment, "AudioAttachment", "audio");
  const nb::object audio = attachment.attr("audio");
  if (!nb::isinstance<Audio>(audio)) refuse_type("audio", "a carat.Audio", audio);
  return {nb::cast<Audio>(audio), to_offset(attachment, text)};
}

nb::list list_of(const auto& values, const auto& convert) {
  nb::list list;
  for (const auto& value : values) list.append(convert(value));
  return list;
}

nb::object call_to_python(const ToolCall& call) {
  return package_type("ToolCall")(to_python(call.name), to_python(call.arguments),
                                  to_python(call.id));
}

nb::object logprobs_to_python(const Logprobs& logprobs) {
  const auto convert = [](const Logprob& one) {
    return package_type("Logprob")(one.token, nb::bytes(one.bytes.data(), one.bytes.size()),
                                   one.logprob);
  };
  return package_type("Logprobs")(convert(logprobs.chosen), list_of(logprobs.best, convert));
}

nb::object message_to_python(const Message& message) {
  const auto characters = [&](std::size_t bytes) {
    return nb::len(to_python(std::string_view(message.text).substr(0, bytes)));
  };
  const auto image = [&](const Attachment& attached) {
    return package_type("Attachment")(Image(attached.image), characters(attached.offset));
  };
  const auto clip = [&](const AudioAttachment& attached) {
    return package_type("AudioAttachment")(Audio(attached.audio), characters(attached.offset));
  };
  return package_type("Message")(role_names.at(static_cast<int>(message.role)),
                                 to_python(message.text), to_python(message.thought),
                                 list_of(message.calls, call_to_python), to_python(message.call_id),
                                 list_of(message.images, image), list_of(message.audio, clip));
}

Sampling to_sampling(nb::handle chat) {
  Sampling sampling = {.temperature = optional_field<float>(chat, "temperature"),
                       .top_k = optional_field<int>(chat, "top_k"),
                       .top_p = optional_field<float>(chat, "top_p"),
                       .min_p = optional_field<float>(chat, "min_p"),
                       .repeat_penalty = field<float>(chat, "repeat_penalty"),
                       .presence_penalty = field<float>(chat, "presence_penalty"),
                       .frequency_penalty = field<float>(chat, "frequency_penalty"),
                       .seed = optional_field<std::uint64_t>(chat, "seed")};
  for (const nb::handle item : chat.attr("logit_bias").attr("items")()) {
    sampling.logit_bias.push_back(
        {to_value<Token>(item[0], "logit_bias"), to_value<float>(item[1], "logit_bias")});
  }
  return sampling;
}

}  // namespace

nb::object package_type(const char* name) {
  return nb::module_::import_("carat._types").attr(name);
}

OwnedDelta::OwnedDelta(const Delta& delta)
    : text(delta.text),
      thought(delta.thought),
      calls(delta.calls.begin(), delta.calls.end()),
      logprobs(delta.logprobs.begin(), delta.logprobs.end()) {}

nb::object to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

nb::object to_python(const OwnedDelta& delta) {
  return package_type("Delta")(to_python(delta.text), to_python(delta.thought),
                               list_of(delta.calls, call_to_python),
                               list_of(delta.logprobs, logprobs_to_python));
}

nb::object to_python(const Reply& reply) {
  const Statistics& counts = reply.statistics;
  const nb::object statistics = package_type("Statistics")(
      counts.prompt_tokens, counts.cached_tokens, counts.generated_tokens, counts.prompt_seconds,
      counts.generation_seconds, counts.drafted_tokens, counts.accepted_tokens,
      counts.thought_tokens);
  return package_type("Reply")(
      message_to_python(reply.message), finish_names.at(static_cast<int>(reply.reason)),
      to_python(reply.stop_string), statistics, list_of(reply.logprobs, logprobs_to_python));
}

nb::object to_python(const ModelInfo& info) {
  return package_type("ModelInfo")(to_python(info.name), info.layers, info.context,
                                   info.device == Device::cpu ? "cpu" : "cuda", info.gpu_layers,
                                   info.threads);
}

nb::object to_python(std::span<const Message> history) {
  return list_of(history, message_to_python);
}

std::string to_string(nb::handle text, const char* name) {
  if (!nb::isinstance<nb::str>(text)) refuse_type(name, "a str", text);
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  return {bytes, static_cast<std::size_t>(size)};
}

Message to_message(nb::handle message) {
  require_instance(message, "Message", "history");
  Message converted = {
      .role = static_cast<Role>(choose(field<std::string>(message, "role"), role_names, "role")),
      .text = field<std::string>(message, "text"),
      .thought = field<std::string>(message, "thought"),
      .call_id = field<std::string>(message, "call_id")};
  for (const nb::handle call : message.attr("calls")) {
    require_instance(call, "ToolCall", "calls");
    converted.calls.push_back({field<std::string>(call, "name"),
                               field<std::string>(call, "arguments"),
                               field<std::string>(call, "id")});
  }
  for (const nb::handle attachment : message.attr("images"))
    converted.images.push_back(to_attachment(attachment, message.attr("text")));
  for (const nb::handle attachment : message.attr("audio"))
    converted.audio.push_back(to_audio_attachment(attachment, message.attr("text")));
  return converted;
}

std::vector<Message> to_history(nb::handle messages) {
  if (!nb::isinstance<nb::list>(messages)) refuse_type("history", "a list", messages);
  std::vector<Message> history;
  for (const nb::handle message : messages) history.push_back(to_message(message));
  return history;
}

ChatOptions to_chat_options(nb::handle chat) {
  const int tool_use = choose(field<std::string>(chat, "tool_use"), tool_use_names, "tool_use");
  ChatOptions options = {.system = field<std::string>(chat, "system"),
                         .thinking = field<bool>(chat, "thinking"),
                         .sampling = to_sampling(chat),
                         .max_tokens = optional_field<int>(chat, "max_tokens"),
                         .logprobs = optional_field<int>(chat, "logprobs"),
                         .schema = schema_field(chat, "schema"),
                         .tool_use = {.mode = static_cast<ToolUse::Mode>(tool_use),
                                      .parallel = field<bool>(chat, "parallel_calls")},
                         .draft = optional_field<int>(chat, "draft"),
                         .strict_schema = field<bool>(chat, "strict_schema"),
                         .thinking_budget = optional_field<int>(chat, "thinking_budget"),
                         .continue_final_message = field<bool>(chat, "continue_final_message"),
                         .drop_old_turns = field<bool>(chat, "drop_old_turns")};
  // A str is a sequence too, but nobody means to stop at each of its letters.
  const nb::object stop = chat.attr("stop");
  for (const nb::handle text : nb::isinstance<nb::str>(stop) ? nb::make_tuple(stop) : stop)
    options.stop.push_back(to_string(text, "stop"));
  for (const nb::handle tool : chat.attr("tools")) {
    require_instance(tool, "Tool", "tools");
    options.tools.push_back(
        {field<std::string>(tool, "name"), field<std::string>(tool, "description"),
         schema_field(tool, "parameters").value_or(""), field<bool>(tool, "strict")});
  }
  return options;
}

int choose(std::string_view word, std::span<const char* const> choices, const char* name) {
  const auto found = std::ranges::find(choices, word);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  throw nb::value_error(
      fmt::format("{}: expected one of {}, found \"{}\"", name, fmt::join(choices, ", "), word)
          .c_str());
}

}  // namespace carat::python
