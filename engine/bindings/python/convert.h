// Converts between the library's structs and the dataclasses in the package's _types.py.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "carat/chat.h"

namespace carat::python {

namespace nb = nanobind;

/// Returns a class or a function of _types.py.
nb::object package_type(const char* name);

/// A Delta that owns its contents.
struct OwnedDelta {
  explicit OwnedDelta(const Delta& delta);

  std::string text;
  std::string thought;
  std::vector<ToolCall> calls;
  std::vector<Logprobs> logprobs;
};

/// Bytes that are not UTF-8, as a file's name in a message may be, become U+FFFD.
nb::object to_python(std::string_view text);
nb::object to_python(const OwnedDelta& delta);
nb::object to_python(const Reply& reply);
nb::object to_python(const ModelInfo& info);
nb::object to_python(std::span<const Message> history);

// These raise a TypeError or a ValueError that names the field.
std::string to_string(nb::handle text, const char* name);
Message to_message(nb::handle message);
std::vector<Message> to_history(nb::handle messages);
/// Reads the attributes of a carat.Chat.
ChatOptions to_chat_options(nb::handle chat);

/// Returns the position of `word` among the choices, which are in the order of some enum.
int choose(std::string_view word, std::span<const char* const> choices, const char* name);

}  // namespace carat::python
