// What constraints let through. tests/examples/carat/test_schemas.py has an independent validator
// judge what random weights make of them.
#include "engine/sampling/grammar/constraint.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "engine/text/json.h"
#include "engine/text/reply_builder.h"
#include "tests/engine/text/formats.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

using Texts = std::vector<std::string>;

struct Constraints : Formats {
  /// Whether the answer can be this text, and end there.
  bool takes(const ChatOptions& options, const std::string& text, int room = 1000) const {
    Constraint constraint(format, {}, options, room);
    return std::ranges::all_of(tokens(text + "<turn|>"), [&](Token token) {
      if (!constraint.allows(token)) return false;
      constraint.accept(token);
      return true;
    });
  }

  void check(const ChatOptions& options, const Texts& good, const Texts& bad) const {
    for (const Texts* texts : {&good, &bad}) {
      for (const std::string& text : *texts) {
        CAPTURE(options.schema.value_or(""), text);
        CHECK(takes(options, text) == (texts == &good));
      }
    }
  }

  void check(const char* schema, const Texts& good, const Texts& bad) const {
    check(ChatOptions{.schema = schema}, good, bad);
  }
};

TEST_CASE_METHOD(Constraints, "any JSON is allowed, with white space that cannot run away") {
  check("{}",
        {"null", "-0.5e+10", R"("a\n\u00e9\ud83e\udd99é🦙")", "[1, [], {}]",
         "{\n  \"a\": [\n\t1\n  ]\n}"},
        {"", "01", "1.", "[1,]", "{\"a\"}", "\"\n\"", R"("\ud83e")", R"("\x")", "\"\xC3\"",
         "\"\xED\xA0\x80\"", " 1", "1\n", "[1,  2]", "[\n\n1]", "[\n" + std::string(41, ' ') + "1]",
         "\"<|turn>\""});
}

TEST_CASE_METHOD(Constraints, "objects have their required members, in order, and no others") {
  check(
      R"({"properties":{"z":{"type":"integer"},"a":{"type":"boolean"},"m\"":{}},"required":["a"]})",
      {R"({"a":true})", R"({"z":1,"a":false,"m\"":[]})"},
      {"{}", R"({"z":1})", R"({"a":1})", R"({"a":true,"a":true})", R"({"a":true,"x":1})",
       R"({,"a":true})"});
  check(R"({"additionalProperties":{"type":"null"}})", {"{}", R"({"x":null,"y":null})"},
        {R"({"x":1})"});
  check(R"({"type":"object","additionalProperties":false})", {"{}"}, {R"({"x":1})"});
  check(R"({"required":["k"]})", {R"({"k":1})"}, {"{}"});
}

TEST_CASE_METHOD(Constraints, "arrays and strings keep to their lengths") {
  check(R"({"items":{"const":1},"minItems":2,"maxItems":3})", {"[1,1]", "[1,1,1]"},
        {"[]", "[1]", "[1,1,1,1]", "[1,2]"});
  check(R"({"prefixItems":[{"const":1},{"const":2}],"items":false})", {"[]", "[1]", "[1,2]"},
        {"[2]", "[1,2,3]"});
  check(R"({"minLength":2,"maxLength":3})", {R"("🦙é")", R"("\n\u00e9a")"},
        {R"("🦙")", R"("abcd")"});
}

TEST_CASE_METHOD(Constraints, "numbers keep to their ranges") {
  for (const auto& [least, most] : {std::pair(-12, 105), {7, 7}, {19, 91}, {-100, -9}}) {
    const ChatOptions options = {
        .schema = fmt::format(R"({{"type":"integer","minimum":{},"exclusiveMaximum":{}}})", least,
                              most + 1)};
    for (int value = -110; value <= 110; ++value)
      REQUIRE(takes(options, std::to_string(value)) == (value >= least && value <= most));
  }
  check(R"({"minimum":0.1,"maximum":1})", {"0.1", "0.55", "1", "1.00"},
        {"0", "0.09999", "1.01", "1e5", "-0.5"});
  check(R"({"exclusiveMinimum":-2.5,"exclusiveMaximum":0})", {"-2.49", "-0.001", "-1"},
        {"-2.5", "0", "-0", "-0.0"});
  check(R"({"type":"integer","minimum":1.5})", {"2", "999999999999999999"},
        {"1", "2.5", "1000000000000000000"});
}

TEST_CASE_METHOD(Constraints, "alternatives and references are followed") {
  check(R"({"type":["string","null"],"enum":["a",null,1]})", {"\"a\"", "null"}, {"1", "\"b\""});
  check(R"({"const":{"a":[1,"x"]}})", {R"({"a": [1, "x"]})"}, {R"({"a":[1]})"});
  check(R"({"type":"integer","nullable":true})", {"null", "1"}, {"true"});
  check(R"({"anyOf":[{"$ref":"#"},{"type":"null"},{"type":"array","items":{"$ref":"#"}}]})",
        {"null", "[[[null]],[]]"}, {"[1]"});
  check(R"({"allOf":[{"$ref":"#/$defs/a~1b"}],"maximum":5,"$defs":{"a/b":{"type":"integer"}}})",
        {"5"}, {"6", "0.5"});
  check(R"({"properties":{"a":{},"b":{}},"anyOf":[{"required":["a"]},{"required":["b"]}]})",
        {R"({"b":1})"}, {"{}"});
  check(R"({"oneOf":[{"type":"object","properties":{"k":{"const":1}},"required":["k"]},
                     {"type":"object","properties":{"k":{"const":2}},"required":["k"]},{"type":"null"}]})",
        {R"({"k":2})", "null"}, {R"({"k":3})"});
}

TEST_CASE_METHOD(Constraints, "strings keep to patterns and formats") {
  check(R"({"pattern":"^(?:[A-C]\\d{2,3}|é+)-[^\"x]?$"})",
        {R"("B12-")", R"("éé-🦙")", R"("A123-\\")"},
        {R"("D12-")", R"("B1-")", R"("B12-x")", R"("B12-\"")", R"("B12-yy")"});
  check(R"({"pattern":"a\\.b"})", {R"("xa.by")"}, {R"("a-b")"});
  check(R"({"format":"date-time","type":"string"})",
        {R"("2024-02-29T23:59:59Z")", R"("2000-02-29T00:00:00.5+01:00")"},
        {R"("2023-02-29T00:00:00Z")", R"("1900-02-29T00:00:00Z")", R"("2024-04-31T00:00:00Z")",
         R"("2024-01-01")"});
}

TEST_CASE_METHOD(Constraints, "a schema that cannot be enforced is refused, by its keyword") {
  const auto [schema, complaint] = GENERATE(table<std::string, std::string>({
      {R"({"items":{"multipleOf":2}})", "'multipleOf' is not a supported keyword"},
      {R"({"uniqueItems":true})", "'uniqueItems'"},
      {R"({"allOf":[{},{}]})", "'allOf'"},
      {R"({"oneOf":[{"type":"integer"},{"type":"number"}]})", "'oneOf'"},
      {R"j({"pattern":"(?=a)"})j", "'pattern'"},
      {R"({"pattern":"a","maxLength":3})", "'maxLength'"},
      {R"({"enum":[1],"minimum":2})", "'minimum'"},
      {R"({"properties":{"a":{}},"anyOf":[{"additionalProperties":false}]})",
       "'additionalProperties'"},
      {R"({"$ref":"other.json"})", "'$ref'"},
      {R"({"type":"text"})", "'type'"},
      {R"({"maxItems":"3"})", "'maxItems'"},
      {R"({"properties":{"a":3}})", "'a' must hold a schema"},
      {R"({"$ref":"#"})", "no value can satisfy it"},
      {R"({"minimum":2,"maximum":1})", "no value can satisfy it"},
      {R"({"$ref":"#","type":"null"})", "too deeply nested"},
      {"{", "not valid JSON"},
  }));
  CHECK_THROWS_WITH(takes({.schema = schema}, ""), contains(complaint));
}

TEST_CASE_METHOD(Constraints, "a schema whose paths multiply fails before it takes the machine") {
  const ChatOptions options = {.schema =
                                   R"({"anyOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]})"};
  CHECK_THROWS_WITH(takes(options, std::string(60, '[')), contains("too ambiguous"));
}

TEST_CASE_METHOD(Constraints, "calls keep to their tools, and to what the answer may do") {
  const std::string f = "<|tool_call>call:f{a:`x\"\n`,Z:1}<tool_call|>";
  const std::string g = "<|tool_call>call:g{}<tool_call|>";
  ChatOptions options = {
      .tools = {
          {"f", "",
           R"({"properties":{"Z":{"type":"integer"},"a":{"type":"string"}},"required":["Z"]})"},
          {"g"}}};
  check(options, {"", "Hi", "<|channel>thought\nHm<channel|>Hi" + f, f + g},
        {"<|tool_call>call:h{}<tool_call|>", "<|tool_call>call:f{}<tool_call|>",
         "<|tool_call>call:g{}", "<|tool_call>call:f{Z:`1`}<tool_call|>", "`"});
  options.tool_use = {ToolUse::Mode::none};
  check(options, {"Hi"}, {g});
  options.tool_use = {ToolUse::Mode::required};
  check(options, {f + g, "<|channel>thought\n<channel|>" + g},
        {"", "Hi" + g, "<|channel>thought\nHm<channel|>" + g});
  options.tool_use = {ToolUse::Mode::required, "g", false};
  check(options, {g}, {f, g + g});
  options.tool_use = {};
  options.schema = R"({"type":"null"})";
  check(options, {"null", g}, {"Hi"});

  CHECK_THROWS_WITH(takes({.tool_use = {ToolUse::Mode::required}}, ""),
                    contains("no tool is declared"));
  CHECK_THROWS_WITH(takes({.tools = {{"f"}}, .tool_use = {.only = "h"}}, ""), contains("'h'"));
  CHECK_THROWS_WITH(takes({.tools = {{"f", "", R"({"not":{}})"}}}, ""),
                    contains("tool 'f': 'not'"));
  CHECK_THROWS_WITH(takes({.tools = {{"f", "", R"({"type":"string"})"}}}, ""),
                    contains("tool 'f': 'type' must be 'object'"));
  CHECK(takes({.tools = {{"g", "", R"({"not":{}})", false}}}, g));
  CHECK(takes({.schema = R"({"not":{}})", .strict_schema = false}, "1"));
}

TEST_CASE_METHOD(Constraints, "a thought leaves half the room for the JSON") {
  const ChatOptions options = {.thinking = true, .schema = "{}"};
  const std::string answer = "<|channel>thought\n1234567890<channel|>1";
  CHECK(takes(options, answer, 40));
  CHECK_FALSE(takes(options, answer, 20));
  CHECK_FALSE(takes(options, "<|channel>thought\n1"));
}

TEST_CASE_METHOD(
    Constraints,
    "a random walk is never stuck, is told of the same tokens both ways, and makes JSON") {
  const ChatOptions options = {
      .tools = {{"f", "", R"({"properties":{"a:":{"maxLength":4},"}":{"type":["number","null"]},
                              "c":{"items":{"enum":["x y",{"k":[]}]},"maxItems":2}}})"}},
      .tool_use = {ToolUse::Mode::required, "", false}};
  std::mt19937 random(1);
  for (int walk = 0; walk < 20; ++walk) {
    Constraint constraint(format, {}, options, 1000);
    ReplyParser parser(format, {.with_calls = true});
    for (Token token = 0; !format.vocabulary().is_end(token);) {
      Tokens asked;
      for (Token any = 0; any < format.vocabulary().size(); ++any) {
        if (constraint.allows(any)) asked.push_back(any);
      }
      const std::span<const Token> allowed = constraint.allowed();
      Tokens listed(allowed.begin(), allowed.end());
      std::ranges::sort(listed);
      REQUIRE((!asked.empty() && asked == listed));
      token = asked[random() % asked.size()];
      constraint.accept(token);
      parser.push(token);
    }
    REQUIRE(parser.message().calls.size() == 1);
    CHECK(Json::parse(parser.message().calls[0].arguments, "the call").is(Json::Kind::object));
  }
}

}  // namespace
}  // namespace carat::test
