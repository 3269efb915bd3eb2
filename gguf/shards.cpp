#include "gguf/shards.h"

#include <fmt/format.h>

#include <optional>

#include "gguf/layout.h"
#include "gguf/printable.h"

namespace carat::gguf {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, std::string_view problem) {
  throw Error(fmt::format("{}: {}", path.string(), problem));
}

std::optional<std::uint32_t> find_count(const Shard& shard, std::string_view key) {
  const auto found = shard.header.key_index.find(key);
  if (found == shard.header.key_index.end()) return {};
  return shard.header.metadata[found->second].as<std::uint32_t>();
}

/// Which of how many shards a file is.
struct Position {
  std::uint32_t index = 0;
  std::uint32_t count = 1;

  bool operator==(const Position&) const = default;
  std::string name() const { return fmt::format("shard {} of {}", index + 1, count); }
  std::string suffix() const { return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count); }
};

Position position_of(const Shard& shard) {
  // Shards that have been merged again keep the key, with a count of 0.
  const std::uint32_t count = find_count(shard, "split.count").value_or(0);
  if (count <= 1) return {};
  if (count > max_shards) {
    fail(shard.path,
         fmt::format("key 'split.count': expected at most {}, found {}", max_shards, count));
  }
  const std::uint32_t index = find_count(shard, "split.no").value_or(0);
  if (index >= count)
    fail(shard.path, fmt::format("key 'split.no': expected 0 to {}, found {}", count - 1, index));
  return {index, count};
}

/// What the shards' paths begin with. Links are followed one at a time and no further than need be,
/// since in a download cache it is the links that have the names, and the files that have none.
std::string find_stem(const fs::path& path, Position position) {
  constexpr int most_links = 40;  // as many as Linux follows
  const std::string suffix = position.suffix();
  const Position next = {(position.index + 1) % position.count, position.count};
  std::optional<std::string> first_stem;
  std::error_code not_a_link;
  fs::path name = path;
  for (int links = 0; links <= most_links && !not_a_link; ++links) {
    if (name.native().ends_with(suffix)) {
      std::string stem = name.native().substr(0, name.native().size() - suffix.size());
      if (std::error_code absent; fs::exists(stem + next.suffix(), absent)) return stem;
      if (!first_stem) first_stem = std::move(stem);
    }
    name = name.parent_path() / fs::read_symlink(name, not_a_link);
  }
  if (first_stem) return *first_stem;
  fail(path, fmt::format("this is {}, and the others can be found only if its name ends in {}",
                         position.name(), suffix));
}

std::unique_ptr<const Shard> open_sibling(const Shard& known, const std::string& stem,
                                          Position position) {
  const fs::path path = stem + position.suffix();
  if (std::error_code failure; !fs::exists(path, failure) && !failure)
    fail(known.path, fmt::format("{} is missing: {}", position.name(), path.string()));
  auto shard = std::make_unique<const Shard>(path);
  if (const Position found = position_of(*shard); found != position)
    fail(path, fmt::format("expected {}, found {}", position.name(), found.name()));
  return shard;
}

}  // namespace

Shards open_shards(const fs::path& path) {
  auto opened = std::make_unique<const Shard>(path);
  const Shard& known = *opened;
  const Position position = position_of(known);
  Shards shards(position.count);
  shards[position.index] = std::move(opened);
  if (position.count == 1) return shards;

  const std::string stem = find_stem(path, position);
  for (std::uint32_t i = 0; i < position.count; ++i) {
    if (i != position.index) shards[i] = open_sibling(known, stem, {i, position.count});
  }
  return shards;
}

Header join(const Shards& shards) {
  const Shard& first = *shards.front();
  Header joined = first.header;
  if (shards.size() == 1) return joined;

  for (const auto& shard : std::span(shards).subspan(1)) {
    for (const Tensor& tensor : shard->header.tensors) {
      if (joined.tensors.size() == max_tensors)
        fail(shard->path, fmt::format("expected at most {} tensors in all shards", max_tensors));
      if (!joined.tensor_index.emplace(tensor.name, joined.tensors.size()).second) {
        fail(shard->path,
             fmt::format("tensor '{}': an earlier shard has it too", printable(tensor.name)));
      }
      joined.tensors.push_back(tensor);
    }
  }
  const std::size_t found = joined.tensors.size();
  if (const auto stated = find_count(first, "split.tensors.count"); stated && *stated != found) {
    fail(first.path, fmt::format("expected {} tensors in its shards, found {}; are they all of "
                                 "the same model?",
                                 *stated, found));
  }
  return joined;
}

}  // namespace carat::gguf
