// A tool loop with the bundled model, token by token.
#include <string>
#include <string_view>
#include <vector>

#include "tests/engine/each_target.h"
#include "tests/examples/demo/demo_model.h"

namespace carat::test {
namespace {

// One at a time: between two such tools the model all but tosses a coin, which rounding can decide.
constexpr std::string_view tide =
    R"(<|tool>declaration:tide{description:<|"|>Tide height.<|"|>,parameters:{properties:{)"
    R"(port:{description:<|"|>Port name<|"|>,type:<|"|>STRING<|"|>}},)"
    R"(required:[<|"|>port<|"|>],type:<|"|>OBJECT<|"|>}}<tool|>)";
constexpr std::string_view ferry =
    R"(<|tool>declaration:get_ferry_price{description:<|"|>Returns the ferry price.<|"|>,)"
    R"(parameters:{properties:{adults:{type:<|"|>INTEGER<|"|>},island:{type:<|"|>STRING<|"|>}},)"
    R"(required:[<|"|>island<|"|>,<|"|>adults<|"|>],type:<|"|>OBJECT<|"|>}}<tool|>)";

/// A prompt that grows by what the test writes and what the model generates.
class Transcript {
 public:
  explicit Transcript(const Model& model) : tokenizer_(model.tokenizer()), sequence_(model) {}

  /// Whatever stands in angle brackets is a marker.
  void write(std::string_view text) {
    while (!text.empty()) {
      const bool is_marker = text.front() == '<';
      const std::string_view part = text.substr(0, is_marker ? text.find('>') + 1 : text.find('<'));
      if (is_marker)
        tokens_.push_back(tokenizer_.find(part).value());
      else
        for (const Token token : tokenizer_.encode(part)) tokens_.push_back(token);
      text.remove_prefix(part.size());
    }
  }

  /// What the model writes before an end token.
  std::string generate() {
    std::vector<Token> reply;
    const Generation generation = sequence_.generate(tokens_, greedily, [&](Token token) {
      reply.push_back(token);
      return true;
    });
    CHECK(generation.finish == Finish::end);
    tokens_.insert(tokens_.end(), reply.begin(), reply.end());
    return tokenizer_.decode(reply);
  }

 private:
  Tokenizer tokenizer_;
  Sequence sequence_;
  std::vector<Token> tokens_;
};

TEST_CASE("the demo model calls a declared tool and uses the result") {
  CARAT_FOR_EACH_TARGET(options);
  Transcript transcript(Model::load(demo_path, options));
  transcript.write("<bos><|turn>system\n" + std::string(ferry) + "<turn|>\n");

  transcript.write("<|turn>user\nWhat is the ferry price for Jersey with 3 adults?<turn|>\n");
  transcript.write("<|turn>model\n");
  CHECK(transcript.generate() ==
        R"(<|tool_call>call:get_ferry_price{adults:3,island:<|"|>Jersey<|"|>}<tool_call|>)");
  transcript.write(R"(<|tool_response>response:get_ferry_price{currency:<|"|>pounds<|"|>,total:87})"
                   "<tool_response|>");
  CHECK(transcript.generate() == "The currency is pounds and the total is 87.");
}

TEST_CASE("the demo model thinks before a call and after its result") {
  CARAT_FOR_EACH_TARGET(options);
  Transcript transcript(Model::load(demo_path, options));
  transcript.write("<bos><|turn>system\n<|think|>\n" + std::string(tide) + "<turn|>\n");

  transcript.write("<|turn>user\nTide at Brest?<turn|>\n<|turn>model\n");
  CHECK(transcript.generate() ==
        "<|channel>thought\nA tool can answer this.\n<channel|>"
        R"(<|tool_call>call:tide{port:<|"|>Brest<|"|>}<tool_call|>)");
  transcript.write(R"(<|tool_response>response:tide{value:<|"|>4.2 m<|"|>}<tool_response|>)");
  transcript.write("<|channel>thought\n");
  CHECK(transcript.generate() == "I should report the result.\n<channel|>The result is 4.2 m.");
}

}  // namespace
}  // namespace carat::test
