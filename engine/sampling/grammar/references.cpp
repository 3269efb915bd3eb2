#include "engine/sampling/grammar/references.h"

#include <fmt/format.h>

#include <algorithm>

namespace carat {
namespace {

constexpr std::size_t max_uri_bytes = 2048;

/// Splits a reference before its "#".
std::pair<std::string_view, std::string_view> split_fragment(std::string_view reference) {
  const std::size_t at = std::min(reference.find('#'), reference.size());
  return {reference.substr(0, at), reference.substr(at)};
}

std::string join_uri(std::string_view base, std::string_view relative) {
  if (relative.find(':') < relative.find('/')) return std::string(relative);
  if (relative.starts_with("./")) relative.remove_prefix(2);
  const std::size_t host = base.find("//");
  const std::size_t kept = !relative.starts_with('/')  ? base.rfind('/') + 1
                           : host == std::string::npos ? 0
                                                       : base.find('/', host + 2);
  return fmt::format("{}{}", base.substr(0, kept), relative);
}

/// Finds the steps that lead from `value` to `part`, last first.
bool find_steps(const Json& value, const Json& part, std::vector<std::string>& steps) {
  for (std::size_t i = 0; i < value.items.size(); ++i) {
    if (!find_steps(value.items[i], part, steps)) continue;
    steps.push_back(value.is(Json::Kind::array) ? std::to_string(i) : value.items[i].key);
    return true;
  }
  return &value == &part;
}

std::string encode_pointer_step(std::string_view name) {
  std::string step;
  for (const char byte : name) {
    const auto code = static_cast<unsigned char>(byte);
    if (byte == '~' || byte == '/') {
      step += byte == '~' ? "~0" : "~1";
    } else {
      step += code < ' ' || code == 0x7F || byte == '%' ? fmt::format("%{:02X}", code)
                                                        : std::string(1, byte);
    }
  }
  return step;
}

}  // namespace

References::References(const Json& document, std::string_view id_keyword)
    : id_keyword_(id_keyword), resources_{{&document, ""}} {
  index(document, 0, false);
}

const Json* References::target(const Json& reference) {
  const std::size_t resource = resources_of_references_[&reference];
  const auto [entry, is_new] = targets_.try_emplace({resource, reference.text});
  if (is_new) entry->second = resolve(resource, reference.text);
  // Generators give parts an id, and still write references from the root.
  if (is_new && entry->second == nullptr) entry->second = resolve(0, reference.text);
  return entry->second;
}

/// `holds_names` tells that the value's keys are the user's names, and not keywords.
void References::index(const Json& value, std::size_t resource, bool holds_names) {
  if (const Json& id = value[id_keyword_]; id.is(Json::Kind::string) && !holds_names) {
    const auto [path, fragment] = split_fragment(id.text);
    std::string uri = join_uri(resources_[resource].uri, path);
    if (!path.empty() && uri.size() <= max_uri_bytes) {
      resource = resources_.size();
      resources_by_uri_.emplace(uri, resource);
      resources_.push_back({&value, std::move(uri)});
    }
    if (fragment.size() > 1) anchors_.emplace(std::pair(resource, fragment.substr(1)), &value);
  }
  for (const Json& item : value.items) {
    const std::string_view keyword = holds_names ? std::string_view() : item.key;
    if (keyword == "$ref") resources_of_references_[&item] = resource;
    if (keyword == "$anchor")
      anchors_.emplace(std::pair(resource, std::string_view(item.text)), &value);
    if (keyword == "const" || keyword == "enum" || keyword == "default" || keyword == "examples")
      continue;
    index(item, resource,
          keyword == "properties" || keyword == "patternProperties" || keyword == "definitions" ||
              keyword == "$defs" || keyword == "dependencies" || keyword == "dependentSchemas");
  }
}

const Json* References::resolve(std::size_t resource, std::string_view reference) const {
  const auto [path, fragment] = split_fragment(reference);
  if (!path.empty()) {
    const auto named = resources_by_uri_.find(join_uri(resources_[resource].uri, path));
    if (named == resources_by_uri_.end()) return nullptr;
    resource = named->second;
  }
  if (fragment.size() <= 1) return resources_[resource].root;
  if (fragment[1] == '/') return resources_[resource].root->follow(fragment);
  const auto anchor = anchors_.find({resource, fragment.substr(1)});
  return anchor != anchors_.end() ? anchor->second : nullptr;
}

std::string describe_place(const Json& document, const Json& part) {
  std::vector<std::string> steps;
  find_steps(document, part, steps);
  if (steps.empty()) return "its root";
  std::string path = "#";
  for (std::size_t i = steps.size() - 1; i > 0; --i) path += '/' + encode_pointer_step(steps[i]);
  return fmt::format("'{}' at {}", encode_pointer_step(steps.front()), path);
}

}  // namespace carat
