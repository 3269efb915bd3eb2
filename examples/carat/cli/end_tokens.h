#pragma once

#include "carat/sampling.h"

namespace carat::cli {

/// Makes an answer run until its limit.
inline void ban_end_tokens(const Tokenizer& tokenizer, Sampling& sampling) {
  constexpr float banned = -100;
  for (const char* end : {"<eos>", "<turn|>", "<|tool_response>"}) {
    if (const std::optional<Token> token = tokenizer.find(end))
      sampling.logit_bias.push_back({*token, banned});
  }
}

}  // namespace carat::cli
