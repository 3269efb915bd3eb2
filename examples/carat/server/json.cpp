#include "examples/carat/server/json.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "examples/carat/server/http.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

/// Builds a document from the parser's SAX events, and stops at the limits: deep nesting would
/// overflow the stack, and keeping members in order takes quadratic time. The parser's simpler
/// callback interface will not do, as it takes quadratic time for an array of objects.
class LimitedDocumentBuilder {
 public:
  explicit LimitedDocumentBuilder(JsonValue& document) : next_member_(&document) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(JsonValue::binary_t&) { return false; }
  bool start_object(std::size_t) { return add(JsonValue::object()); }
  bool start_array(std::size_t) { return add(JsonValue::array()); }
  bool end_object() { return end_array(); }

  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool key(std::string& name) {
    next_member_ = &(*open_.back())[name];
    check(open_.back()->size(), limits::json_members, "members in one object");
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const JsonValue::exception& error) {
    if (dynamic_cast<const JsonValue::out_of_range*>(&error) != nullptr)
      throw HttpError(400, "the body has a number that is too large");
    throw HttpError(400, fmt::format("the body is not valid JSON, at byte {}", position));
  }

 private:
  static void check(std::size_t count, std::size_t limit, std::string_view what) {
    if (count > limit)
      throw HttpError(400, fmt::format("the body has more than {} {}", limit, what));
  }

  bool add(JsonValue value) {
    check(++num_values_, limits::json_values, "values");
    const bool is_item = !open_.empty() && open_.back()->is_array();
    JsonValue& added = is_item ? open_.back()->emplace_back() : *next_member_;
    added = std::move(value);
    if (added.is_structured()) open_.push_back(&added);
    check(open_.size(), limits::json_depth, "levels of nesting");
    return true;
  }

  std::vector<JsonValue*> open_;  ///< the arrays and objects that have not yet ended
  JsonValue* next_member_;
  std::size_t num_values_ = 0;
};

/// Returns the UTF-16 code unit of the escape sequence \uXXXX at this position, or else 0.
unsigned escaped_code_unit(std::string_view json, std::size_t at) {
  const std::string_view escape = json.substr(at, 6);
  unsigned unit = 0;
  if (escape.size() == 6 && escape.starts_with("\\u"))
    std::from_chars(escape.data() + 2, escape.data() + 6, unit, 16);
  return unit;
}

/// A JavaScript client that shortens a tool's output can cut a surrogate pair in two, and then
/// sends the half with every later turn. JSON's grammar allows that, but the parser does not.
void replace_lone_surrogates(std::string& json) {
  const auto is_high = [](unsigned unit) { return unit >> 10 == 0xD800 >> 10; };
  const auto is_low = [](unsigned unit) { return unit >> 10 == 0xDC00 >> 10; };
  for (std::size_t at = json.find('\\'); at != std::string::npos; at = json.find('\\', at + 2)) {
    const unsigned unit = escaped_code_unit(json, at);
    if (is_high(unit) && is_low(escaped_code_unit(json, at + 6))) {
      at += 6;
    } else if (is_high(unit) || is_low(unit)) {
      json.replace(at + 2, 4, "FFFD");
    }
  }
}

}  // namespace

std::string serialize(const JsonValue& value) {
  const auto dump = [&](bool ascii_only) {
    return value.dump(-1, ' ', ascii_only, JsonValue::error_handler_t::replace);
  };
  std::string json = dump(false);
  // Some clients split a stream of events at any of Unicode's line breaks, so those are escaped.
  for (const std::string_view line_break : {"\u0085", "\u2028", "\u2029"}) {
    if (json.find(line_break) != std::string::npos) return dump(true);
  }
  return json;
}

std::string with_member(std::string object, std::string_view key, std::string_view json) {
  object.pop_back();
  return fmt::format("{},{}:{}}}", object, serialize(key), json);
}

JsonField JsonField::parse(std::string body) {
  replace_lone_surrogates(body);
  const auto document = std::make_shared<JsonValue>();
  LimitedDocumentBuilder builder(*document);
  JsonValue::sax_parse(body, &builder);
  if (!document->is_object()) throw HttpError(400, "the body must be a JSON object");
  return {document, ""};
}

JsonField::operator bool() const { return value_ != nullptr && !value_->is_null(); }
bool JsonField::is_string() const { return *this && value_->is_string(); }
bool JsonField::is_number() const { return *this && value_->is_number(); }
bool JsonField::is_array() const { return *this && value_->is_array(); }
bool JsonField::is_object() const { return *this && value_->is_object(); }

JsonField JsonField::operator[](const std::string& key) const {
  if (*this && !value_->is_object()) refuse("an object");
  return child(*this && value_->contains(key) ? &(*value_)[key] : nullptr,
               path_.empty() ? key : path_ + "." + key);
}

std::vector<JsonField> JsonField::items() const {
  if (!*this) return {};
  if (!is_array()) refuse("an array");
  std::vector<JsonField> items;
  for (const JsonValue& item : *value_)
    items.push_back(child(&item, fmt::format("{}[{}]", path_, items.size())));
  return items;
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (!*this) return {};
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, JsonField>> all;
  for (const auto& [key, value] : value_->get_ref<const JsonValue::object_t&>())
    all.emplace_back(key, child(&value, path_));
  return all;
}

std::string JsonField::string() const {
  if (!is_string()) refuse("a string");
  return value_->get<std::string>();
}

bool JsonField::boolean_or(bool fallback) const {
  if (*this && !value_->is_boolean()) refuse("true or false");
  return *this ? value_->get<bool>() : fallback;
}

float JsonField::number() const {
  if (!is_number()) refuse("a number");
  return value_->get<float>();
}

int JsonField::integer(int min, int max) const {
  const double value = is_number() ? value_->get<double>() : 0.5;
  if (value < min || value > max || value != std::floor(value))
    refuse(fmt::format("a whole number from {} to {}", min, max));
  return static_cast<int>(value);
}

std::uint64_t JsonField::uint64() const {
  if (!is_number() || !value_->is_number_integer()) refuse("a whole number of 64 bits");
  return value_->get<std::uint64_t>();
}

std::string JsonField::json() const { return *this ? value_->dump() : ""; }

JsonValue JsonField::value_or(JsonValue fallback) const {
  if (*this) return *value_;
  return fallback;
}

void JsonField::refuse(std::string_view expected) const {
  fail(fmt::format("expected {}", expected));
}

void JsonField::fail(std::string_view problem) const {
  throw HttpError(400, fmt::format("{}: {}", path_, problem), path_);
}

}  // namespace carat::serve
