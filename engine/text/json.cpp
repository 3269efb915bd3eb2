#include "engine/text/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "carat/error.h"

namespace carat {
namespace {

using Kind = Json::Kind;

/// Builds the tree from nlohmann's SAX events.
class JsonBuilder {
 public:
  explicit JsonBuilder(std::string_view name) : name_(name) {}

  Json take() { return std::move(open_.front().items.front()); }

  bool null() { return add({}); }
  bool boolean(bool value) { return add({Kind::boolean, value ? "true" : "false"}); }
  bool number_integer(std::int64_t value) { return add({Kind::number, fmt::to_string(value)}); }
  bool number_unsigned(std::uint64_t value) { return add({Kind::number, fmt::to_string(value)}); }
  bool string(std::string& value) { return add({Kind::string, std::move(value)}); }
  bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_object(std::size_t) { return open(Kind::object); }
  bool start_array(std::size_t) { return open(Kind::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool number_float(double value, const std::string& spelling) {
    const auto is_whole = [](const std::string& text) {
      return text.find_first_not_of("-0123456789") == std::string::npos;
    };
    if (is_whole(spelling)) return add({Kind::number, spelling});
    const std::string shortest = fmt::to_string(value);
    return add({Kind::number, is_whole(shortest) ? shortest + ".0" : shortest});
  }

  bool key(std::string& name) {
    if (open_.back().items.size() == Json::max_members)
      throw Error(fmt::format("{}: an object has over {} members", name_, Json::max_members));
    key_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const std::exception&) {
    throw Error(fmt::format("{}: not valid JSON, at byte {}", name_, position));
  }

 private:
  bool add(Json value) {
    value.key = std::exchange(key_, {});
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() > Json::max_depth)
      throw Error(fmt::format("{}: nested more than {} deep", name_, Json::max_depth));
    open_.push_back({kind, {}, {}, std::exchange(key_, {})});
    return true;
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    open_.back().items.push_back(std::move(value));
    return true;
  }

  std::string_view name_;
  std::vector<Json> open_ = {Json()};  ///< the first only receives the document
  std::string key_;
};

/// Decodes one step of a JSON Pointer that is written as the fragment of a URI.
std::string decode_pointer_step(std::string_view step) {
  std::string name;
  for (std::size_t i = 0; i < step.size(); ++i) {
    const std::string_view rest = step.substr(i);
    std::uint8_t byte = 0;
    if (rest.starts_with("~0") || rest.starts_with("~1")) {
      name += step[++i] == '0' ? '~' : '/';
    } else if (rest.size() > 2 && rest[0] == '%' &&
               std::from_chars(&rest[1], rest.data() + 3, byte, 16).ptr == rest.data() + 3) {
      name += static_cast<char>(byte);
      i += 2;
    } else {
      name += step[i];
    }
  }
  return name;
}

const Json* find_child(const Json& parent, const std::string& name) {
  if (!parent.is(Kind::array)) return parent.find(name);
  std::size_t index = parent.items.size();
  std::from_chars(name.data(), name.data() + name.size(), index);
  return index < parent.items.size() ? &parent.items[index] : nullptr;
}

}  // namespace

Json Json::parse(std::string_view text, std::string_view name) {
  JsonBuilder builder(name);
  nlohmann::json::sax_parse(text, &builder);
  return builder.take();
}

const Json* Json::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Json::key);
  return is(Kind::object) && found != items.end() ? &*found : nullptr;
}

const Json& Json::operator[](std::string_view name) const {
  static const Json absent;
  const Json* member = find(name);
  return member != nullptr ? *member : absent;
}

const Json* Json::follow(std::string_view reference) const {
  if (!reference.starts_with('#')) return nullptr;
  const Json* target = this;
  for (reference.remove_prefix(1); target != nullptr && !reference.empty();) {
    if (reference.front() != '/') return nullptr;
    const std::string_view step = reference.substr(1, reference.find('/', 1) - 1);
    target = find_child(*target, decode_pointer_step(step));
    reference.remove_prefix(1 + step.size());
  }
  return target;
}

std::vector<const Json*> Json::sorted() const {
  const auto folded = [](unsigned char c) { return c >= 'A' && c <= 'Z' ? c + 'a' - 'A' : c; };
  std::vector<const Json*> members;
  members.reserve(items.size());
  for (const Json& member : items) members.push_back(&member);
  std::stable_sort(members.begin(), members.end(), [&](const Json* a, const Json* b) {
    return std::ranges::lexicographical_compare(a->key, b->key, {}, folded, folded);
  });
  return members;
}

std::string to_json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace carat
