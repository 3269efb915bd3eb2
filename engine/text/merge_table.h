#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "carat/gguf.h"
#include "engine/text/spelling_table.h"

namespace carat {

/// The ranked merges of a byte-pair encoding.
///
/// A merge is filed under the token that it makes and the place of its seam, rather than under its
/// two halves. Loading then looks up one spelling for each merge instead of three.
///
///   spellings   ... t  h  e ...
///   ranks       ... -  7  2 ...      "t he" is the 7th merge and "th e" the 2nd
class MergeTable {
 public:
  struct Merge {
    std::uint32_t rank;
    Token result;
  };

  /// Reads `tokenizer.ggml.merges`, skipping those that make no token. `spellings` outlives it.
  MergeTable(const gguf::File& file, const SpellingTable& spellings);

  /// Removes the merges that make a token, so that no text encodes to it.
  void forbid(Token result);

  /// The merge of `joined`'s first `seam` bytes with the rest. Neither part is empty.
  std::optional<Merge> find(std::string_view joined, std::size_t seam) const;

  /// False if no merge has these bytes on either side of its seam: text can be cut between them.
  bool may_join(char before, char after) const { return seams_[seam_index(before, after)]; }

 private:
  static std::size_t seam_index(char before, char after) {
    return static_cast<std::uint8_t>(before) << 8 | static_cast<std::uint8_t>(after);
  }

  const SpellingTable& spellings_;
  std::vector<std::uint32_t> ranks_;  ///< counted from 1; 0 where there is no merge
  std::bitset<1 << 16> seams_;
};

}  // namespace carat
