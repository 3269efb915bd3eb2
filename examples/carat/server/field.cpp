#include "examples/carat/server/field.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "examples/carat/server/exchange.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

/// Before parsing, as deep nesting overflows the stack and keeping members in order takes quadratic
/// time.
void check_limits(std::string_view json) {
  const auto check = [](auto count, int most, std::string_view what) {
    if (std::cmp_greater(count, most))
      throw HttpError(400, fmt::format("the body has more than {} {}", most, what));
  };
  std::vector<int> members = {0};  // of each bracket that is open
  int values = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '{' || c == '[') {
      check(members.size(), limits::json_depth, "levels of nesting");
      check(++values, limits::json_values, "values");
      members.push_back(0);
    } else if ((c == '}' || c == ']') && members.size() > 1) {
      members.pop_back();
    } else if (c == ':') {
      check(++members.back(), limits::json_members, "members in one object");
    } else if (c == ',') {
      check(++values, limits::json_values, "values");
    }
  }
}

}  // namespace

Field Field::parse(std::string_view body) {
  check_limits(body);
  try {
    auto document = std::make_shared<const Json>(Json::parse(body));
    if (document->is_object()) return {std::move(document), ""};
  } catch (const Json::parse_error& error) {
    throw HttpError(400, fmt::format("the body is not valid JSON, at byte {}", error.byte));
  } catch (const Json::out_of_range&) {
    throw HttpError(400, "the body has a number that is too large");
  }
  throw HttpError(400, "the body must be a JSON object");
}

Field::operator bool() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_text() const { return *this && value_->is_string(); }
bool Field::is_number() const { return *this && value_->is_number(); }
bool Field::is_list() const { return *this && value_->is_array(); }

Field Field::operator[](const std::string& key) const {
  if (*this && !value_->is_object()) refuse("an object");
  return part(*this && value_->contains(key) ? &(*value_)[key] : nullptr,
              name_.empty() ? key : name_ + "." + key);
}

std::vector<Field> Field::list() const {
  if (!*this) return {};
  if (!is_list()) refuse("an array");
  std::vector<Field> items;
  for (const Json& item : *value_)
    items.push_back(part(&item, fmt::format("{}[{}]", name_, items.size())));
  return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!*this) return {};
  if (!value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, Field>> all;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>())
    all.emplace_back(key, part(&value, name_));
  return all;
}

std::string Field::text() const {
  if (!is_text()) refuse("a string");
  return value_->get<std::string>();
}

bool Field::flag_or(bool otherwise) const {
  if (*this && !value_->is_boolean()) refuse("true or false");
  return *this ? value_->get<bool>() : otherwise;
}

float Field::number() const {
  if (!is_number()) refuse("a number");
  return value_->get<float>();
}

int Field::whole(int least, int most) const {
  const double value = is_number() ? value_->get<double>() : 0.5;
  if (value < least || value > most || value != std::floor(value))
    refuse(fmt::format("a whole number from {} to {}", least, most));
  return static_cast<int>(value);
}

std::uint64_t Field::bits() const {
  if (!is_number() || !value_->is_number_integer()) refuse("a whole number of 64 bits");
  return value_->get<std::uint64_t>();
}

std::string Field::json() const { return *this ? value_->dump() : ""; }

void Field::refuse(std::string_view expected) const { fail(fmt::format("expected {}", expected)); }

void Field::fail(std::string_view problem) const {
  throw HttpError(400, fmt::format("{}: {}", name_, problem), name_);
}

}  // namespace carat::serve
