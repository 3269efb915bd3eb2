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

  void check_lax(const char* schema, const Texts& good, const Texts& bad) const {
    check({.schema = schema, .strict_schema = false}, good, bad);
  }

  void check_arguments(const char* schema, bool strict, Texts good, Texts bad) const {
    for (Texts* texts : {&good, &bad}) {
      for (std::string& text : *texts) text = fmt::format("<|tool_call>call:f{}<tool_call|>", text);
    }
    check({.tools = {{"f", "", schema, strict}}}, good, bad);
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

TEST_CASE_METHOD(Constraints,
                 "objects have their required members in order, and no undeclared ones") {
  check(
      R"({"properties":{"z":{"type":"integer"},"a":{"type":"boolean"},"m\"":{}},"required":["a"]})",
      {R"({"a":true})", R"({"z":1,"a":false,"m\"":[]})", R"({"m\"":1,"a":false,"z":1})"},
      {"{}", R"({"z":1})", R"({"a":1})", R"({"a":true,"a":true})", R"({"a":true,"x":1})",
       R"({,"a":true})"});
  check(R"({"additionalProperties":{"type":"null"}})", {"{}", R"({"x":null,"y":null})"},
        {R"({"x":1})"});
  check(R"({"type":"object","additionalProperties":false})", {"{}"}, {R"({"x":1})"});
  check(R"({"required":["k"]})", {R"({"k":1})", R"({"k":1,"x":2})"}, {"{}", R"({"x":2,"k":1})"});
  check(R"({"properties":{"why":{},"answer":{}},"required":["answer","why"]})",
        {R"({"why":1,"answer":2})"}, {R"({"answer":2,"why":1})"});
}

TEST_CASE_METHOD(Constraints, "objects have further members where the schema provides for them") {
  check(R"({"type":"object","properties":{}})", {"{}", R"({"x":1})"}, {"1"});
  check(R"({"properties":{"ab":{"type":"null"}},"additionalProperties":true})",
        {R"({"a":1,"ab":null,"abc":2,"é":3})"},
        {R"({"ab":1})", R"({"a\u0062":1})", R"({"ab":null,"ab":null})"});
  check(R"({"properties":{"xa":{"maximum":5}},"additionalProperties":false,
            "patternProperties":{"^x":{"type":"integer"},"y$":{"minimum":2}}})",
        {R"({"xa":5,"x":1,"y":2.5,"xy":2})"},
        {R"({"xa":0.5})", R"({"xa":6})", R"({"xy":1})", R"({"xy":2.5})", R"({"z":1})"});
  check(R"({"propertyNames":{"pattern":"^[a-c]+$","maxLength":2}})", {R"({"ab":1})"},
        {R"({"abc":1})", R"({"d":1})"});
  check(
      R"({"properties":{"a":{},"b":{},"c":{}},"required":["c"],"minProperties":2,"maxProperties":2})",
      {R"({"a":1,"c":1})"}, {R"({"c":1})", R"({"a":1,"b":1,"c":1})"});
  check_arguments(
      R"({"properties":{"a":{"type":"null"}},"additionalProperties":{"type":"integer"}})", true,
      {"{b c:1,a:null,`d:`:2}"}, {"{a:1}", "{`a`:1}", "{b:null}"});
}

TEST_CASE_METHOD(Constraints, "arguments come in any order, each once") {
  check_arguments(R"({"properties":{"a":{},"ab":{},"c":{}},"required":["c","a"]})", true,
                  {"{a:1,c:1}", "{c:1,a:1}", "{c:1,ab:1,a:1}", "{ab:1, a:1, c:1}"},
                  {"{c:1}", "{a:1,c:1,a:1}", "{a:1,ab:1,c:1,ab:1}", "{a:1,c:1,}"});
}

TEST_CASE_METHOD(Constraints, "arrays and strings keep to their lengths") {
  check(R"({"items":{"const":1},"minItems":2,"maxItems":3})", {"[1,1]", "[1,1,1]"},
        {"[]", "[1]", "[1,1,1,1]", "[1,2]"});
  check(R"({"prefixItems":[{"const":1},{"const":2}],"items":false})", {"[]", "[1]", "[1,2]"},
        {"[2]", "[1,2,3]"});
  check(R"({"minLength":2,"maxLength":3})", {R"("🦙é")", R"("\n\u00e9a")"},
        {R"("🦙")", R"("abcd")"});
  check(R"({"items":{"enum":[1,12,"a"]},"uniqueItems":true,"minItems":1,"maxItems":2})",
        {"[12,1]", R"(["a"])"}, {"[]", "[1,1]", R"([1,12,"a"])"});
}

TEST_CASE_METHOD(Constraints, "numbers keep to their ranges") {
  for (const auto& [least, most] : {std::pair(-12, 105), {7, 7}, {19, 91}, {-100, -9}}) {
    const ChatOptions options = {
        .schema = fmt::format(R"({{"type":"integer","minimum":{},"exclusiveMaximum":{}}})", least,
                              most + 1)};
    for (int value = -110; value <= 110; ++value)
      REQUIRE(takes(options, std::to_string(value)) == (value >= least && value <= most));
  }
  const ChatOptions sixes = {.schema =
                                 R"({"multipleOf":2,"allOf":[{"multipleOf":3}],"maximum":102})"};
  for (int value = -110; value <= 110; ++value)
    REQUIRE(takes(sixes, std::to_string(value)) == (value % 6 == 0 && value <= 102));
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
  check(R"({"type":"integer","nullable":true})", {"1"}, {"null", "true"});
  check_lax(R"({"type":"integer","nullable":true})", {"null", "1"}, {"true"});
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

TEST_CASE_METHOD(Constraints, "all the keywords that apply to a value hold together") {
  check(R"({"allOf":[{"properties":{"a":{"type":"integer"}}},
                     {"properties":{"a":{"minimum":2},"b":{}},"required":["a"]}]})",
        {R"({"a":2,"b":1})"}, {"{}", R"({"a":1})", R"({"a":2.5})"});
  check(R"({"properties":{"a":{}},"anyOf":[{"additionalProperties":false}]})", {"{}"},
        {R"({"a":1})"});
  check(R"({"enum":[1,2,"a","bb"],"minimum":2,"pattern":"b","format":"int32"})", {"2", "\"bb\""},
        {"1", "\"a\""});
}

TEST_CASE_METHOD(Constraints, "oneOf, not, if and dependencies rule values out") {
  check(R"({"properties":{"a":{},"b":{}},"oneOf":[{"required":["a"]},{"required":["b"]}]})",
        {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,"b":1})"});
  check(R"({"oneOf":[{"properties":{"kind":{"const":"cat"},"lives":{}},"required":["lives"]},
                     {"properties":{"kind":{"const":"dog"},"bark":{}},"required":["bark"]}]})",
        {R"({"lives":9})", R"({"kind":"dog","bark":1})"}, {R"({"kind":"dog","lives":9})"});
  check(R"({"type":"integer","oneOf":[{"minimum":3},{"maximum":5}]})", {"2", "6"}, {"3", "5"});
  check(R"({"type":"string","oneOf":[{"pattern":"a"},{"maxLength":1}]})", {"\"ab\"", "\"b\""},
        {"\"a\"", "\"bb\""});
  check(R"({"type":["string","integer","boolean"],"not":{"enum":["a",2,true]}})",
        {"\"ab\"", "\"\"", "1", "3", "false"}, {"\"a\"", R"("\u0061")", "2", "true"});
  check(R"({"properties":{"k":{"enum":[1,2]},"a":{},"b":{}},"required":["k"],
            "if":{"properties":{"k":{"const":1}}},"then":{"required":["a"]},"else":{"required":["b"]}})",
        {R"({"k":1,"a":0})", R"({"k":2,"b":0})"}, {R"({"k":1,"b":0})", R"({"k":2,"a":0})"});
  check(R"({"properties":{"a":{},"b":{}},"dependentRequired":{"a":["b"]}})",
        {R"({"b":1})", R"({"a":1,"b":1})"}, {R"({"a":1})"});
}

TEST_CASE_METHOD(Constraints, "a schema is read by its draft, and unknown keywords are ignored") {
  check(R"({"$schema":"http://json-schema.org/draft-04/schema#","id":"urn:x","colour":"red",
            "items":[{"type":"integer","minimum":1,"exclusiveMinimum":true},
                     {"$ref":"urn:x#/items/0","maximum":2}],"additionalItems":false})",
        {"[2]", "[2,3]"}, {"[1]", "[2,1]", "[2,3,4]"});
  check(R"({"$defs":{"c":{"type":"integer"},"d":{"$anchor":"d","type":"null"}},"properties":{
            "v":{"$id":"urn:inner","$defs":{"c":{"type":"boolean"}},"$ref":"#/$defs/c"},
            "w":{"$ref":"#d"}}})",
        {R"({"v":true,"w":null})"}, {R"({"v":1})", R"({"w":1})"});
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
  check(R"({"format":"date","pattern":"^\\d{4}-\\d{2}-3\\d$"})", {R"("2024-01-31")"},
        {R"("2024-13-31")", R"("2024-01-01")"});
  check(R"({"format":"ipv6"})", {R"("::")", R"("1:2::a")"}, {R"("1::2::3")", R"("1:2")"});
  check(R"({"pattern":"^(ab)+c?$","minLength":3,"maxLength":5})", {R"("abc")", R"("ababc")"},
        {R"("ab")", R"("ababab")"});
  check(R"j({"pattern":"^(?!\\.)(?!.*\\.\\.)(?=.*\\d)[a-z0-9.]+$"})j", {R"("a.1")"},
        {R"(".1")", R"("a..1")", R"("a")"});
  check(R"j({"pattern":"(^a|b$)"})j", {R"("ax")", R"("xb")"}, {R"("xa")", R"("bx")"});
}

TEST_CASE_METHOD(Constraints, "classes of characters reach beyond ASCII") {
  for (const char* letters :
       {R"(\\S)", R"(\\D)", R"([^\\s,])", R"([\\w\\W])", R"([A-z\\u00e0-\\xff])"}) {
    check(fmt::format(R"({{"pattern":"^{}+$"}})", letters).c_str(), {R"("Málaga")"}, {});
  }
  check(R"({"pattern":"^[а-я😀-🙏]+$"})", {R"("аяр😀🙏")"},
        {R"("Я")", R"("ѐ")", R"("🙐")", R"("a")"});
  // A no-break space, and two characters on which validators differ.
  check(R"({"pattern":"^\\S\\D\\W$"})", {R"("éé-")"}, {"\"\u00A0é-\"", R"("é٣-")", R"("ééé")"});
}

TEST_CASE_METHOD(Constraints,
                 "what cannot be enforced is refused by its keyword and path, unless lax") {
  const auto [schema, complaint] = GENERATE(table<std::string, std::string>({
      {R"({"items":{"multipleOf":0.1}})", "'multipleOf' at #/items is supported only"},
      {R"({"properties":{"a/b":{"uniqueItems":true}}})", "'uniqueItems' at #/properties/a~1b "},
      {R"({"$ref":"#/$defs/a","$defs":{"a":{"contains":{}}}})", "'contains' at #/$defs/a "},
      {R"({"oneOf":[{"type":"integer"},{"type":"number"}]})", "'oneOf' at # "},
      {R"j({"anyOf":[{"pattern":"a(?=a)"}]})j", "'pattern' at #/anyOf/0 "},
      {R"({"pattern":"^[^]]{3}$"})", "'pattern'"},
      {R"({"pattern":"^(a{9999}){9999}$"})", "'pattern' at # is too large"},
      {R"({"not":{"maxProperties":1}})", "'not' at # "},
      {R"({"minProperties":2})", "'minProperties'"},
      {R"({"enum":[[1]],"items":{"type":"null"}})", "'enum'"},
      {R"({"$ref":"other.json"})", "'$ref'"},
      {R"({"type":"text"})", "'type'"},
      {R"({"maxItems":"3"})", "'maxItems'"},
      {R"({"maxLength":-1})", "'maxLength'"},
      {R"({"properties":{"a":3}})", "'a' at #/properties must hold a schema"},
      {R"({"not":{}})", "'not'"},
      {R"({"$ref":"#"})", "no value can satisfy it"},
      {R"({"minimum":2,"maximum":1})", "no value can satisfy it"},
  }));
  CHECK_THROWS_WITH(takes({.schema = schema}, ""), contains(complaint));
  CHECK_NOTHROW(takes({.schema = schema, .strict_schema = false}, ""));
  CHECK_NOTHROW(takes({.tools = {{"f", "", schema, false}}}, ""));
  CHECK_THROWS_WITH(takes({.schema = "{", .strict_schema = false}, ""), contains("not valid JSON"));
}

TEST_CASE_METHOD(Constraints, "a lax schema enforces what it can, and the rest only widens") {
  check_lax(R"({"items":{"type":"integer"},"uniqueItems":true})", {"[1,1]"}, {"[0.5]"});
  check_lax(R"({"items":{"$ref":"#/$defs/gone"},"maxItems":1})", {"[{}]"}, {"[1,1]"});
  check_lax(R"({"pattern":"\\bx","maxLength":1})", {"\"é\""}, {"\"xx\""});
  check_lax(R"({"properties":{"a":{"type":"null"}},"patternProperties":{"\\p{L}":{}},
                "additionalProperties":false})",
            {R"({"b":1})"}, {R"({"a":1})"});
  check_lax(R"({"properties":{"a":{"type":"null"}},"allOf":[{"$ref":"base.json"}]})",
            {R"({"b":1})"}, {R"({"a":1})"});
  check_lax(R"({"oneOf":[{"type":"integer"},{"type":"number"}]})", {"0.5"}, {"null"});
  check_lax(R"({"properties":{"a":{},"b":{}},"oneOf":[{"required":["a"]},{"required":["b"]}]})",
            {R"({"a":1})"}, {R"({"a":1,"b":1})"});
  check_arguments(R"({"properties":{"a":{"enum":[]},"b":{"type":"null"}},"required":["a"]})", false,
                  {"{a:1,b:null}"}, {"{}", "{a:1,b:1}"});
  check_arguments(R"({"type":"string"})", false, {"{a:1}"}, {"`a`"});
}

/// Returns `count` copies of the pattern with commas between them, each with its number for "N".
std::string numbered(std::string_view pattern, int count) {
  const std::size_t at = pattern.find('N');
  std::string list;
  for (int i = 0; i < count; ++i)
    list +=
        fmt::format("{}{}{}{}", i > 0 ? "," : "", pattern.substr(0, at), i, pattern.substr(at + 1));
  return list;
}

TEST_CASE_METHOD(Constraints, "an ambiguous or a wide schema is followed to the end") {
  CHECK(
      takes({.schema = R"({"anyOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"},"maxItems":9}]})"},
            std::string(40, '[') + std::string(40, ']')));
  CHECK(takes({.schema = R"({"pattern":"^([a-z]{1,63}\\.?){1,127}$"})"},
              '"' + std::string(200, 'a') + ".com\""));
  CHECK(takes(
      {.schema = R"({"items":{"enum":[)" + numbered("\"vN\"", 10'000) + R"(]},"minItems":200})"},
      "[" + numbered("\"v1N\"", 200) + "]"));
  CHECK(
      takes({.schema = R"({"oneOf":[)" + numbered(R"({"const":"vN"})", 3000) + "]}"}, "\"v2999\""));
  // The matcher forgets its states several times on the way.
  const ChatOptions options = {.schema = R"({"properties":{"a":{},"b":{"maxLength":20000}}})"};
  const std::string start = R"({"a":1,"b":")" + std::string(20'000, 'x');
  check(options, {start + "\"}"}, {start + R"(","a":1})"});
}

TEST_CASE_METHOD(Constraints, "a grammar grows linearly with its schema, and is compiled once") {
  const auto with_properties = [](int count) {
    const std::string properties = numbered(R"("pN":{"type":"integer","minimum":0})", count);
    return ChatOptions{.schema = R"({"properties":{)" + properties + "}}"};
  };
  const auto small = AnswerGrammar::of(with_properties(1024));
  const auto large = AnswerGrammar::of(with_properties(4096));
  CHECK(large->grammar.size() < 4 * small->grammar.size());
  CHECK(AnswerGrammar::of(with_properties(4096)) == large);
  CHECK(takes(with_properties(4096), R"({"p4095":1,"p0":2})"));

  // Each use of a definition shares its rule.
  const auto size_with = [](int count) {
    return AnswerGrammar::
        of({.schema = fmt::format(
                R"({{"properties":{{{},{}}},"$defs":{{"e":{{"type":"string","enum":[{}]}},"u":{{"anyOf":[{}]}}}}}})",
                numbered(R"("aN":{"type":"string","$ref":"#/$defs/e"})", count),
                numbered(R"("bN":{"anyOf":[{"$ref":"#/$defs/u"},{"type":"null"}]})", count),
                numbered("\"vN\"", count), numbered(R"({"const":N})", count))})
            ->grammar.size();
  };
  CHECK(size_with(400) < 4 * size_with(100));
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
                    contains("as far as 'not' at # "));
  CHECK_THROWS_WITH(takes({.tools = {{"f", "", R"({"type":"string"})"}}}, ""),
                    contains("tool 'f': 'type' at # must be 'object'"));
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
