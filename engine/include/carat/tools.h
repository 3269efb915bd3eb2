#pragma once

#include <string>

namespace carat {

/// A function that the model may call.
struct Tool {
  std::string name;  ///< up to 128 letters, digits and `_-.:/`
  std::string description = {};
  /// A JSON Schema for the object of arguments, which every call satisfies. Empty takes none.
  std::string parameters = {};
  /// False passes over the schema keywords that cannot be enforced, which are otherwise an error.
  bool strict = true;
};

/// What an answer may do with the declared tools.
struct ToolUse {
  enum class Mode { automatic, none, required };

  Mode mode = Mode::automatic;
  std::string only = {};  ///< the name of the one tool that may be called; empty allows any
  bool parallel = true;   ///< whether one answer may hold several calls
};

struct ToolCall {
  std::string name;
  std::string arguments = {};  ///< a JSON object
  std::string id = {};         ///< the caller's to choose; the model never sees it

  bool operator==(const ToolCall&) const = default;
};

}  // namespace carat
