#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "engine/text/merge_table.h"
#include "engine/text/spelling_table.h"

namespace carat {

/// The token that stands for each byte.
using ByteTokens = std::array<Token, 256>;

/// Byte-pair encoding of text that is spelt as tokens are, in O(n log n) time. It starts from
/// characters and joins the adjacent pair of lowest rank, the leftmost on a tie, until none is
/// left. What is no token falls back to bytes.
std::vector<Token> encode_pairs(std::string_view text, const SpellingTable& spellings,
                                const MergeTable& merges, const ByteTokens& byte_tokens);

}  // namespace carat
