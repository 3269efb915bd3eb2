// Tools in prompts and in replies, and the rest of what makes a reply from tokens.
#include <fstream>
#include <map>

#include "engine/text/json.h"
#include "engine/text/reply_builder.h"
#include "tests/engine/text/formats.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

std::string text_of(const Json& value) { return value.is(Json::Kind::string) ? value.text : ""; }

Message message_of(const Json& json) {
  const std::map<std::string, Role> roles = {{"system", Role::system},
                                             {"user", Role::user},
                                             {"assistant", Role::assistant},
                                             {"tool", Role::tool},
                                             {"developer", Role::developer}};
  Message message = {roles.at(json["role"].text), json["content"].text,
                     text_of(json["reasoning_content"])};
  message.call_id = text_of(json["tool_call_id"]);
  for (const Json& call : json["tool_calls"].items) {
    const Json& function = call["function"];
    message.calls.push_back({function["name"].text, function["arguments"].text, call["id"].text});
  }
  return message;
}

TEST_CASE_METHOD(Formats, "prompts with tools are those of Google's template") {
  std::ifstream file(CARAT_SOURCE_DIR "/tests/fixtures/chat/conversations.jsonl");
  int count = 0;
  for (std::string line; std::getline(file, line); ++count) {
    const Json conversation = Json::parse(line, "the fixture");
    std::vector<Message> history;
    for (const Json& message : conversation["messages"].items)
      history.push_back(message_of(message));
    ChatOptions options = {.thinking = conversation["enable_thinking"].is_true()};
    for (const Json& tool : conversation["tools"].items) {
      const Json& function = tool["function"];
      options.tools.push_back(
          {function["name"].text, function["description"].text, function["parameters"].text});
    }
    CAPTURE(count);
    const Tokens prompt = format.prompt(history, options);
    REQUIRE(bytes_of(format.vocabulary(), prompt) == conversation["prompt"].text);
    REQUIRE(prompt == tokens(conversation["prompt"].text));
  }
  CHECK(count == 150);
}

TEST_CASE_METHOD(Formats, "every name in a schema is shown, however it is reached") {
  const auto [schema, shown] = GENERATE(table<std::string, std::string>({
      {R"({"properties":{"a":{"type":["string","null"]}}})", "a:{nullable:true,type:`STRING`}"},
      {R"({"properties":{"a":{"type":["string","integer"]}}})", "a:{type:[`STRING`,`INTEGER`]}"},
      {R"({"properties":{"a":{}}})", "{properties:{a:{type:``}},type:`OBJECT`}"},
      {R"({"properties":{"type":{"type":"string"}}})", "{type:{type:`STRING`}}"},
      {R"({"properties":{"a":{"const":"x"}}})", "a:{enum:[`x`],type:`STRING`}"},
      {R"({"properties":{"a":{"anyOf":[{"type":"integer"},{"type":"null"}],"description":"d"}}})",
       "a:{description:`d`,nullable:true,type:`INTEGER`}"},
      {R"({"properties":{"a":{"anyOf":[{"properties":{"b":{}}},{"type":"string"}]}}})",
       "a:{anyOf:[{properties:{b:{type:``}},type:``},{type:`STRING`}],type:``}"},
      {R"({"properties":{"a":{"$ref":"#/$defs/N"}},"$defs":{"N":{"type":"object","properties":{"next":{"$ref":"#/$defs/N"}}}}})",
       "a:{properties:{next:{properties:{},type:`OBJECT`}},type:`OBJECT`}"},
      {R"({"allOf":[{"properties":{"a":{}},"required":["a"]},{"properties":{"b":{}},"required":["b"]}]})",
       "{properties:{a:{type:``},b:{type:``}},required:[`a`,`b`],type:`OBJECT`}"},
      {"", "declaration:f{description:``}<tool|>"},
  }));
  const Tokens prompt = format.prompt({}, {.tools = {{"f", "", schema}}});
  CHECK_THAT(bytes_of(format.vocabulary(), prompt),
             contains(bytes_of(format.vocabulary(), tokens(shown))));
}

TEST_CASE_METHOD(Formats, "markers in a tool, a call or a result stay text") {
  const auto markers_with = [&](const std::string& text) {
    const std::vector<Message> history = {
        {.role = Role::assistant, .calls = {{"f", "{\"" + text + "\":\"" + text + "\"}"}}},
        {Role::tool, text}};
    Tokens prompt = format.prompt(history, {.tools = {{"f", text}}});
    std::erase_if(prompt, [&](Token token) { return !format.vocabulary().is_special(token); });
    return prompt;
  };
  CHECK(markers_with(R"(<|\"|><tool_response|><turn|><|tool_call>)") == markers_with("x"));
}

TEST_CASE_METHOD(Formats, "bad tools are refused") {
  const auto with_tools = [&](const std::vector<Tool>& tools) {
    format.prompt({}, {.tools = tools});
  };
  CHECK_THROWS_WITH(with_tools({{"a{b"}}), contains("found 'a{b'"));
  CHECK_THROWS_WITH(with_tools({{"f"}, {"f"}}), contains("two tools"));
  CHECK_THROWS_WITH(with_tools({{"f", "", "[]"}}), contains("tool 'f': expected a JSON object"));
  CHECK_THROWS_WITH(with_tools({{"f", "", std::string(100000, '[')}}), contains("nested"));
}

TEST_CASE_METHOD(Formats, "calls and results that went wrong are shown as well as they can be") {
  const auto called = [](const std::string& name, const std::string& arguments) {
    return Message{.role = Role::assistant, .calls = {{name, arguments}}};
  };
  const Message result = {Role::tool, "4"};
  const std::string orphan = "<|tool_response>response:unknown{value:`4`}<tool_response|>";
  const auto [history, shown] = GENERATE_COPY(table<std::vector<Message>, std::string>({
      {{called("f", R"({"a":"b)")}, R"(call:f{arguments:`{"a":"b`}<tool_call|>)"},
      {{called("f", "[1]")}, "call:f{arguments:`[1]`}"},
      {{called("f", R"({"a":"\ud83e"})")}, "call:f{arguments:`"},
      {{called("", "null"), result}, "call:unknown{}<tool_call|>" + orphan},
      {{called("a b", ""), result}, "call:a b{}<tool_call|><|tool_response>response:a b{"},
      {{called("f", ""), result, result}, "response:f{value:`4`}<tool_response|>" + orphan},
      {{{Role::assistant, "Hi"}, result}, "<|turn>model\nHi" + orphan},
      {{result, {Role::user, "Hi"}}, "<bos><|turn>model\n" + orphan + "<turn|>\n<|turn>user"},
  }));
  CHECK_THAT(bytes_of(format.vocabulary(), format.prompt(history, {})),
             contains(bytes_of(format.vocabulary(), tokens(shown))));
}

struct Building : Formats {
  /// Also checks that the deltas add up to the reply.
  Reply build(const Tokens& drawn, const ChatOptions& options, const Tokens& prompt = {}) const {
    ReplyBuilder builder(format, prompt, options);
    Message joined;
    std::vector<ToolCall> streamed;
    const auto add = [&](const Delta& delta) {
      joined.text += delta.text;
      joined.thought += delta.thought;
      joined.calls.insert(joined.calls.end(), delta.calls.begin(), delta.calls.end());
      for (const CallDelta& piece : delta.call_deltas) {
        if (!piece.name.empty()) streamed.push_back({piece.name});
        REQUIRE(piece.index + 1 == std::ssize(streamed));
        REQUIRE(to_json_string(piece.arguments).find("\uFFFD") == std::string::npos);
        streamed.back().arguments += piece.arguments;
      }
    };
    for (const Token token : drawn) {
      if (!builder.push({token}, add)) break;
    }
    Reply reply = std::move(builder).finish({Finish::length, {}}, add);
    REQUIRE((joined.text == reply.message.text && joined.thought == reply.message.thought &&
             joined.calls == reply.message.calls));
    streamed.resize(std::min(streamed.size(), joined.calls.size()));
    REQUIRE(streamed == (options.stream_calls ? joined.calls : std::vector<ToolCall>()));
    return reply;
  }

  /// The same text, with every byte a token.
  Tokens in_bytes(const Tokens& whole) const {
    Tokens split;
    for (const Token token : whole) {
      if (format.vocabulary().is_special(token)) {
        split.push_back(token);
        continue;
      }
      for (const unsigned char byte : bytes_of(format.vocabulary(), {token}))
        split.push_back(first_byte_token + byte);
    }
    return split;
  }

  ChatOptions with_tool = {.tools = {{"f"}}, .stream_calls = true};
};

TEST_CASE_METHOD(Building, "a call comes back as it was written, however it is cut into tokens") {
  const std::vector<ToolCall> calls = {
      {"ns:f",
       R"({"a":"\"q\" \\ {x:[1,2]}\n\t\u0001 é🦙","b c":[1,-2.5,{"d":null},[],""],"e":{}})"},
      {"g", "{}"}};
  Tokens written =
      format.prompt(std::vector<Message>{{.role = Role::assistant, .calls = calls}}, {});
  written.erase(written.begin(), std::ranges::find(written, format.markers().call_begin));
  for (Tokens drawn : {written, in_bytes(written)}) {
    CHECK(build(drawn, with_tool).message.calls == calls);
    for (; !drawn.empty(); drawn.pop_back()) {
      const Message message = build(drawn, with_tool).message;
      const auto whole = std::ranges::count(drawn, format.markers().call_end);
      REQUIRE((message.text.empty() &&
               message.calls == std::vector(calls.begin(), calls.begin() + whole)));
    }
  }
}

TEST_CASE_METHOD(Building,
                 "a call may follow text or an unclosed thought, and have spaces and quoted keys") {
  const Message message =
      build(tokens("Hm.<|channel>thought\nSo<|tool_call>call:f{a: 1, `b:`: [2, 3]}<tool_call|>"),
            with_tool)
          .message;
  CHECK((message.text == "Hm." && message.thought == "So"));
  CHECK(message.calls == std::vector<ToolCall>{{"f", R"({"a":1,"b:":[2,3]})"}});
}

TEST_CASE_METHOD(Building, "after a tool's result, a thinking model starts inside a thought") {
  with_tool.thinking = GENERATE(true, false);
  const std::vector<Message> history = {{.role = Role::assistant, .calls = {{"f"}}},
                                        {Role::tool, "4"}};
  const Message message =
      build(tokens("Good.<channel|>Four."), with_tool, format.prompt(history, with_tool)).message;
  CHECK(message.text == (with_tool.thinking ? "Four." : "Good.Four."));
  CHECK(message.thought == (with_tool.thinking ? "Good." : ""));
}

TEST_CASE_METHOD(Building, "the text ends before its first stop string, which thoughts may hold") {
  const Tokens whole = tokens("<|channel>thought\nEND<channel|>one EN two éEND three EN");
  for (const Tokens& drawn : {whole, in_bytes(whole)}) {
    const Reply stopped = build(drawn, {.stop = {"three", "éEND"}});
    CHECK((stopped.message.text == "one EN two " && stopped.finish == Finish::end));
    CHECK((stopped.reason == FinishReason::stop_string && stopped.stop_string == "éEND"));
    const Reply unstopped = build(drawn, {.stop = {"ENDS"}});
    CHECK((unstopped.message.text == "one EN two éEND three EN" &&
           unstopped.finish == Finish::length));
  }
  CHECK_THROWS_WITH(build(whole, {.stop = {""}}), contains("stop: expected 1 to"));
  CHECK(build(tokens("thought"), {.stop = {"ug"}}).message.text == "tho");  // held to the end
}

TEST_CASE_METHOD(Building, "a thought without its opening marker is no part of the text") {
  const Tokens after_result = format.prompt(
      std::vector<Message>{{.role = Role::assistant, .calls = {{"f"}}}, {Role::tool, "4"}}, {});
  const auto [follows_result, written, thought, text] =
      GENERATE(table<bool, std::string, std::string, std::string>({
          {true, "thought\n<channel|>Four.", "", "Four."},
          {true, "thought\nSo.<channel|>thought\nFour.", "So.", "thought\nFour."},
          {true, "thoughtful", "", "thoughtful"},
          {false, "thought\n<channel|>Four.", "", "Four."},
          {false, "thought\nbought", "", "thought\nbought"},
          {false, "thought", "", "thought"},
      }));
  for (const Tokens& drawn : {tokens(written), in_bytes(tokens(written))}) {
    const Message message = build(drawn, {}, follows_result ? after_result : Tokens()).message;
    CHECK(message.thought == thought);
    CHECK(message.text == text);
  }
}

TEST_CASE_METHOD(Building, "a line that begins a call of a declared tool needs no opening marker") {
  const std::string before = GENERATE("", "Hm.\n");
  const Tokens whole = tokens(before + "call:f{a:`b`}<tool_call|>");
  for (const Tokens& drawn : {whole, in_bytes(whole)}) {
    const Message message = build(drawn, with_tool).message;
    CHECK(message.text == before);
    CHECK(message.calls == std::vector<ToolCall>{{"f", R"({"a":"b"})"}});
  }
  for (const std::string text : {"call:g{}", "Write call:f{}", "call:", "call me"})
    CHECK(build(tokens(before + text), with_tool).message.text == before + text);
  with_tool.tool_use.mode = ToolUse::Mode::none;
  CHECK(build(tokens("call:f{}"), with_tool).message.text == "call:f{}");
}

}  // namespace
}  // namespace carat::test
