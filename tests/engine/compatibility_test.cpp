// Public structs gain fields only at their end. Each initialiser here is one that programs written
// for the first release may have, and the check is that its last value still reaches its field.
#include <carat/carat.h>

#include "tests/support/catch.h"

namespace carat::test {
namespace {

TEST_CASE("positional initialisers of the first release keep their meaning") {
  const Image image(1, 1, std::array<std::uint8_t, 3>{}, 70);
  CHECK(Message{Role::tool, "text", "thought", {}, "id", {{image, 4}}}.images.at(0).offset == 4);
  const std::vector<Logprobs> logprobs(2);
  CHECK(Delta{"text", "thought", {}, logprobs}.logprobs.size() == 2);
  CHECK(Reply{{}, Finish::length, {}, logprobs}.logprobs.size() == 2);
  CHECK(Statistics{1, 2, 3, 4.0, 5.0, 6, 7}.accepted_tokens == 7);
  CHECK(MemoryPlan{1, 2, 3, 4, 5, 6}.vision == 6);
  CHECK(ModelInfo{"name", 1, 2, Device::cpu, 3, 4, {}, {}, 5}.threads == 5);

  CHECK(Sampling{1.0F, 2, 0.5F, 0.1F, 1, 0, 0, 64, 3, {{4, 5}}}.logit_bias.at(0).token == 4);
  CHECK(ChatOptions{"system", true, {}, 1, {}, 2, "{}", {}, {}, 3}.draft == 3);
  CHECK(CompletionOptions{{}, 1, {}, 2, 3}.draft == 3);
  CHECK(GenerateOptions{{}, 1, 2, [](auto, auto) {}}.on_draft);
  CHECK(SchedulerOptions{1, 2, 3}.queue == 3);
  CHECK(LoadOptions{Device::cpu, 1, 2, "isa", "gpu", 3, 4, 5, false, {}, "a", "b", {}, false, true}
            .unpaged);
}

}  // namespace
}  // namespace carat::test
