#include "engine/text/call_parser.h"

#include "engine/text/json.h"

namespace carat {

void CallParser::add(std::string_view bytes) {
  for (const char byte : bytes) add(byte);
}

void CallParser::quote() {
  json_ += '"';
  part_ = part_ == Part::string ? Part::value : Part::string;
}

ToolCall CallParser::call() const { return {name_.substr(name_.find(':') + 1), json_}; }

void CallParser::add(char byte) {
  if (part_ == Part::name && byte != '{') {
    name_ += byte;
  } else if (part_ == Part::bare_key && byte == ':') {
    json_ += "\":";
    part_ = Part::value;
  } else if (part_ == Part::bare_key || part_ == Part::string) {
    append_escaped(byte, json_);
  } else if (part_ == Part::before_key && byte != '}' && byte != ' ') {
    json_ += '"';
    append_escaped(byte, json_);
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

}  // namespace carat
