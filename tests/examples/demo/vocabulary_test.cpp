#include <string>
#include <vector>

#include "tests/examples/demo/demo_model.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

using Tokens = std::vector<Token>;

TEST_CASE("text becomes the ids that the demo model was trained on") {
  // From Hugging Face's tokenizers, through examples/demo/vocabulary.py.
  const Tokenizer tokenizer = Tokenizer::load(demo_path);
  CHECK(tokenizer.encode("What is 23 + 45?") ==
        Tokens{738, 2369, 501, 504, 505, 4074, 501, 506, 507, 2292});
  CHECK(tokenizer.encode("  Two\n\n\nlines\tapart") ==
        Tokens{138, 531, 761, 109, 549, 1675, 247, 774, 928});
  CHECK(tokenizer.encode("café 🦙") == Tokens{540, 990, 433, 407, 501, 478, 397, 404, 391});
  CHECK(tokenizer.encode("<turn|> <td>") == Tokens{2289, 1956, 2301, 2291, 4081, 557, 541, 2291});
}

TEST_CASE("the demo vocabulary has Gemma 4's ids below 494, and its other markers next") {
  const Tokenizer tokenizer = Tokenizer::load(demo_path);
  CHECK(tokenizer.bos() == 2);
  CHECK(tokenizer.find("<|tool_response>") == 50);
  CHECK(tokenizer.find("<turn|>") == 106);
  CHECK(tokenizer.find("</s>") == 212);
  CHECK(tokenizer.find("<0xFF>") == 493);
  CHECK(tokenizer.find("<|image>") == 494);
}

TEST_CASE("the draft model has the demo model's vocabulary") {
  const Tokenizer demo = Tokenizer::load(demo_path);
  const Tokenizer draft = Tokenizer::load(draft_path);
  REQUIRE(draft.size() == demo.size());
  int different = 0;
  for (Token token = 0; token < demo.size(); ++token)
    different += draft.decode({&token, 1}) != demo.decode({&token, 1});
  CHECK(different == 0);
}

}  // namespace
}  // namespace carat::test
