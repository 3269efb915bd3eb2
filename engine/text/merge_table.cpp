#include "engine/text/merge_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "gguf/printable.h"

namespace carat {
namespace {

bool is_made_of(std::string_view whole, std::string_view left, std::string_view right) {
  return whole.size() == left.size() + right.size() && whole.starts_with(left) &&
         whole.ends_with(right);
}

}  // namespace

MergeTable::MergeTable(const gguf::File& file, const SpellingTable& spellings)
    : spellings_(spellings), ranks_(spellings.offset(spellings.size())) {
  const gguf::Value& merges = file.at("tokenizer.ggml.merges");
  std::uint32_t rank = 0;
  std::optional<Token> result;
  std::string joined;
  merges.for_each_string([&](std::string_view merge) {
    ++rank;
    const std::size_t seam = merge.find(' ');
    if (seam == std::string_view::npos) {
      throw Error(fmt::format("{}: key '{}': expected two tokens and a space between, found '{}'",
                              file.path().string(), merges.key(), gguf::printable(merge)));
    }
    if (seam == 0 || seam + 1 == merge.size()) return;
    const std::string_view left = merge.substr(0, seam);
    const std::string_view right = merge.substr(seam + 1);
    // The merges that make one token are listed together, which saves half the lookups.
    if (!result || !is_made_of(spellings[*result], left, right)) {
      result = spellings.find(joined.assign(left).append(right));
    }
    if (!result) return;
    std::uint32_t& filed = ranks_[spellings.offset(*result) + seam];
    if (filed == 0) filed = rank;
    seams_.set(seam_index(merge[seam - 1], merge[seam + 1]));
  });
}

void MergeTable::forbid(Token result) {
  std::fill_n(ranks_.data() + spellings_.offset(result), spellings_[result].size(), 0);
}

std::optional<MergeTable::Merge> MergeTable::find(std::string_view joined, std::size_t seam) const {
  const std::optional<Token> result = spellings_.find(joined);
  if (!result) return std::nullopt;
  const std::uint32_t rank = ranks_[spellings_.offset(*result) + seam];
  if (rank == 0) return std::nullopt;
  return Merge{rank, *result};
}

}  // namespace carat
