#include "engine/text/tool_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "engine/text/utf8.h"

namespace carat {
namespace {

using Kind = Json::Kind;

constexpr std::size_t max_tools = 1024;
constexpr std::size_t max_name_bytes = 128;

// References can multiply a small schema. Past these they are shown as bare objects.
constexpr int max_inlined_bytes = 1 << 18;
constexpr std::size_t max_inlined_depth = 16;

std::string upper_case(std::string text) {
  for (char& letter : text) letter -= letter >= 'a' && letter <= 'z' ? 'a' - 'A' : 0;
  return text;
}

/// Writes what goes before each item of a list.
class Commas {
 public:
  explicit Commas(PromptWriter& out) : out_(out) {}
  PromptWriter& next() { return out_.text(std::exchange(separator_, ",")); }

 private:
  PromptWriter& out_;
  std::string_view separator_;
};

void write_value(PromptWriter& out, const Json& value, bool quote_keys) {
  Commas commas(out);
  if (value.is(Kind::object)) {
    out.text("{");
    for (const Json* member : value.sorted()) {
      (quote_keys ? commas.next().quoted(member->key) : commas.next().text(member->key)).text(":");
      write_value(out, *member, quote_keys);
    }
    out.text("}");
  } else if (value.is(Kind::array)) {
    out.text("[");
    for (const Json& item : value.items) write_value(commas.next(), item, quote_keys);
    out.text("]");
  } else {
    value.is(Kind::string) ? out.quoted(value.text) : out.text(value.text);
  }
}

int size_in_bytes(const Json& value) {
  auto bytes = static_cast<int>(value.key.size() + value.text.size() + 1);
  for (const Json& item : value.items) bytes += size_in_bytes(item);
  return bytes;
}

void erase_member(Json& object, std::string_view key) {
  std::erase_if(object.items, [&](const Json& member) { return member.key == key; });
}

void add_if_absent(Json& object, std::string key, Json value) {
  if (object.find(key) != nullptr) return;
  value.key = std::move(key);
  object.items.push_back(std::move(value));
}

/// Google's template drops `$ref` and `anyOf`, and garbles a list of types, which would leave the
/// model to guess. This rewrites them with the keywords that the model was trained on.
class SchemaSimplifier {
 public:
  explicit SchemaSimplifier(const Json& root) : root_(root), open_{&root} {}

  void simplify(Json& schema) {
    if (!schema.is(Kind::object)) return;
    erase_member(schema, "$defs");
    erase_member(schema, "definitions");
    for (Json& member : schema.items) {
      if (member.key == "items") simplify(member);
      if (member.key != "properties" && !is_union(member)) continue;
      for (Json& inner : member.items) simplify(inner);
    }
    inline_reference(schema);
    flatten_unions(schema);
    merge_all_of(schema);
  }

 private:
  static bool is_union(const Json& member) {
    return member.key == "anyOf" || member.key == "oneOf" || member.key == "allOf";
  }

  static void merge_members(Json& schema, const Json& other) {
    if (!other.is(Kind::object)) return;
    for (const Json& member : other.items) add_if_absent(schema, member.key, member);
  }

  void inline_reference(Json& schema) {
    const Json* target = root_.follow(schema["$ref"].text);
    if (target == nullptr) return;
    erase_member(schema, "$ref");
    if (std::ranges::count(open_, target) > 0 || open_.size() > max_inlined_depth ||
        inlined_bytes_ > max_inlined_bytes) {
      return add_if_absent(schema, "type", {Kind::string, "object"});
    }
    inlined_bytes_ += size_in_bytes(*target);
    Json copy = *target;
    open_.push_back(target);
    simplify(copy);
    open_.pop_back();
    merge_members(schema, copy);
  }

  /// The properties of the parts add up, and so do their required ones.
  static void merge_all_of(Json& schema) {
    const Json parts = schema["allOf"];
    erase_member(schema, "allOf");
    for (const Json& part : parts.items) {
      // Merging takes quadratic time, and no prompt has room for more.
      if (schema.items.size() + schema["properties"].items.size() +
              schema["required"].items.size() + part["required"].items.size() >
          Json::max_members)
        return;
      for (Json& member : schema.items) {
        if (member.key == "properties" && member.is(Kind::object))
          merge_members(member, part["properties"]);
        if (member.key != "required" || !member.is(Kind::array)) continue;
        for (const Json& name : part["required"].items) {
          if (std::ranges::count(member.items, name.text, &Json::text) == 0)
            member.items.push_back(name);
        }
      }
      merge_members(schema, part);
    }
  }

  /// "X or null" becomes a nullable X.
  static void flatten_unions(Json& schema) {
    const auto is_null = [](const Json& option) {
      return option.text == "null" || (option.find("type") && option["type"].text == "null");
    };
    for (const char* key : {"type", "anyOf", "oneOf", "allOf"}) {
      Json options = schema[key];
      const bool is_nullable = std::erase_if(options.items, is_null) > 0;
      if (!options.is(Kind::array) || options.items.size() != 1) continue;
      erase_member(schema, key);
      if (is_nullable) add_if_absent(schema, "nullable", {Kind::boolean, "true"});
      if (options.key == "type") add_if_absent(schema, key, options.items.front());
      merge_members(schema, options.items.front());
    }
    if (schema["const"].is(Kind::string) && schema.find("enum") == nullptr) {
      add_if_absent(schema, "enum", {Kind::array, {}, {schema["const"]}});
      add_if_absent(schema, "type", {Kind::string, "string"});
      erase_member(schema, "const");
    }
  }

  const Json& root_;
  std::vector<const Json*> open_;
  int inlined_bytes_ = 0;
};

void write_properties(PromptWriter& out, const Json& properties);

void write_type(PromptWriter& out, Json type) {
  for (Json& name : type.items) name.text = upper_case(name.text);
  out.text("type:");
  if (type.is(Kind::array)) return write_value(out, type, true);
  out.quoted(type.is(Kind::string) ? upper_case(type.text) : "");
}

void write_items(PromptWriter& out, const Json& items) {
  Commas commas(out.text("items:{"));
  for (const Json* member : items.sorted()) {
    if (member->is(Kind::null)) continue;
    if (member->key == "properties") {
      write_properties(commas.next(), *member);
    } else if (member->key == "type") {
      write_type(commas.next(), *member);
    } else {
      write_value(commas.next().text(member->key).text(":"), *member, true);
    }
  }
  out.text("}");
}

void write_list(Commas& commas, const Json& list) {
  if (!list.items.empty()) write_value(commas.next().text(list.key).text(":"), list, true);
}

void write_property(PromptWriter& out, const Json& schema) {
  Commas commas(out.text("{"));
  for (const Json* options : {&schema["anyOf"], &schema["oneOf"]}) {
    if (options->items.empty()) continue;
    Commas between(commas.next().text(options->key).text(":["));
    for (const Json& option : options->items) write_property(between.next(), option);
    out.text("]");
  }
  if (const Json& text = schema["description"]; text.is(Kind::string) && !text.text.empty())
    commas.next().text("description:").quoted(text.text);
  write_list(commas, schema["enum"]);
  if (const Json& items = schema["items"]; items.is(Kind::object) && !items.items.empty())
    write_items(commas.next(), items);
  if (schema["nullable"].is_true()) commas.next().text("nullable:true");
  if (schema["type"].text == "object" || schema.find("properties") != nullptr)
    write_properties(commas.next(), schema["properties"]);
  write_list(commas, schema["required"]);
  write_type(commas.next(), schema["type"]);
  out.text("}");
}

void write_properties(PromptWriter& out, const Json& properties) {
  Commas commas(out.text("properties:{"));
  for (const Json* property : properties.sorted())
    write_property(commas.next().text(property->key).text(":"), *property);
  out.text("}");
}

void write_parameters(PromptWriter& out, const Json& root) {
  Json schema = root;
  SchemaSimplifier(root).simplify(schema);
  add_if_absent(schema, "type", {Kind::string, "object"});
  // Only here does the template leave out empty properties, and any description.
  erase_member(schema, "description");
  out.text(",parameters:");
  if (schema["properties"].items.empty() && !schema.find("anyOf") && !schema.find("oneOf")) {
    Commas commas(out.text("{"));
    write_list(commas, schema["required"]);
    write_type(commas.next(), schema["type"]);
    out.text("}");
  } else {
    write_property(out, schema);
  }
}

void check_name(const std::string& name) {
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
  if (!name.empty() && name.size() <= max_name_bytes &&
      upper_case(name).find_first_not_of(allowed) == std::string::npos) {
    return;
  }
  throw Error(fmt::format("a tool's name: expected 1 to {} letters, digits and _-.:/, found '{}'",
                          max_name_bytes, name.substr(0, max_name_bytes + 1)));
}

Json parse_object(std::string_view text, const std::string& name) {
  if (trim_white_space(text).empty()) return {Kind::object, {}};
  Json value = Json::parse(text, name);
  if (value.is(Kind::null)) return {Kind::object, {}};
  if (!value.is(Kind::object)) throw Error(fmt::format("{}: expected a JSON object", name));
  return value;
}

std::string_view name_or_unknown(std::string_view name) { return name.empty() ? "unknown" : name; }

/// A history keeps calls that went wrong. Arguments that are no JSON object are shown as a string.
Json arguments_of(const ToolCall& call) {
  try {
    return parse_object(call.arguments, "the arguments");
  } catch (const Error&) {
    Json wrapper = {Kind::object, {}};
    add_if_absent(wrapper, "arguments", {Kind::string, call.arguments});
    return wrapper;
  }
}

}  // namespace

Json parameters_of(const Tool& tool) {
  return parse_object(tool.parameters, fmt::format("the parameters of tool '{}'", tool.name));
}

void write_declarations(PromptWriter& out, std::span<const Tool> tools) {
  if (tools.size() > max_tools)
    throw Error(fmt::format("expected at most {} tools, found {}", max_tools, tools.size()));
  std::set<std::string_view> names;
  for (const Tool& tool : tools) {
    check_name(tool.name);
    if (!names.insert(tool.name).second)
      throw Error(fmt::format("two tools are named '{}'", tool.name));
    out.marker(out.markers().tool_begin).text("declaration:").text(tool.name);
    out.text("{description:").quoted(tool.description);
    if (const Json schema = parameters_of(tool); !schema.items.empty())
      write_parameters(out, schema);
    out.text("}").marker(out.markers().tool_end);
  }
}

void write_call(PromptWriter& out, const ToolCall& call) {
  out.marker(out.markers().call_begin).text("call:").text(name_or_unknown(call.name));
  write_value(out, arguments_of(call), false);
  out.marker(out.markers().call_end);
}

void write_result(PromptWriter& out, std::string_view tool, std::string_view result) {
  out.marker(out.markers().result_begin).text("response:").text(name_or_unknown(tool));
  out.text("{value:").quoted(result).text("}").marker(out.markers().result_end);
}

}  // namespace carat
