#pragma once

#include <string>
#include <string_view>

#include "carat/tools.h"

namespace carat {

/// Rewrites what stands between a call's two markers, `call:NAME{key:value}`, as a name and JSON.
/// It checks nothing: a Constraint has seen to the form.
class CallParser {
 public:
  void add(std::string_view bytes);
  void quote();
  ToolCall call() const;

 private:
  enum class Part { name, before_key, bare_key, string, value };

  void add(char byte);
  void add_to_value(char byte);

  Part part_ = Part::name;
  std::string name_;
  std::string json_;
  std::string open_;  ///< the brackets not yet closed
};

}  // namespace carat
