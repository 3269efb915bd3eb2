// A model may be split into shards, "stem-00001-of-00003.gguf" and so on. Each is a whole GGUF file
// with some of the tensors, and the first also has the metadata. A File presents them as one.
#include <fmt/format.h>

#include <optional>

#include "carat/gguf.h"
#include "gguf/layout.h"
#include "gguf/parser.h"
#include "gguf/printable.h"
#include "gguf/system.h"

namespace carat::gguf {
namespace {

namespace fs = std::filesystem;

/// One mapped file with its parsed header.
struct Shard {
  explicit Shard(std::filesystem::path source)
      : path(std::move(source)), mapping(path), header(parse(mapping.bytes(), path.native())) {}

  std::filesystem::path path;
  Mapping mapping;
  Header header;
};

using Shards = std::vector<std::unique_ptr<const Shard>>;

[[noreturn]] void fail(const fs::path& path, std::string_view problem) {
  throw Error(fmt::format("{}: {}", path.string(), problem));
}

std::optional<std::uint32_t> find_count(const Shard& shard, std::string_view key) {
  const auto found = shard.header.key_index.find(key);
  if (found == shard.header.key_index.end()) return {};
  return shard.header.metadata[found->second].as<std::uint32_t>();
}

/// A file's place among the shards.
struct ShardNumber {
  std::uint32_t index = 0;
  std::uint32_t count = 1;

  bool operator==(const ShardNumber&) const = default;
  std::string name() const { return fmt::format("shard {} of {}", index + 1, count); }
  std::string suffix() const { return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count); }
};

ShardNumber number_of(const Shard& shard) {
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

/// Returns the part that the shards' paths have in common. Symbolic links are followed one at a
/// time and only as far as needed, because in a download cache only the links have the shards'
/// names.
std::string find_stem(const fs::path& path, ShardNumber number) {
  constexpr int most_links = 40;  // as many as Linux follows
  const std::string suffix = number.suffix();
  const ShardNumber next = {(number.index + 1) % number.count, number.count};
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
                         number.name(), suffix));
}

std::unique_ptr<const Shard> open_sibling(const Shard& known, const std::string& stem,
                                          ShardNumber number) {
  const fs::path path = stem + number.suffix();
  if (std::error_code failure; !fs::exists(path, failure) && !failure)
    fail(known.path, fmt::format("{} is missing: {}", number.name(), path.string()));
  auto shard = std::make_unique<const Shard>(path);
  if (const ShardNumber found = number_of(*shard); found != number)
    fail(path, fmt::format("expected {}, found {}", number.name(), found.name()));
  return shard;
}

/// Opens the file or, if it is any one of several shards, all of them in order.
Shards open_shards(const fs::path& path) {
  auto opened = std::make_unique<const Shard>(path);
  const Shard& known = *opened;
  const ShardNumber number = number_of(known);
  Shards shards(number.count);
  shards[number.index] = std::move(opened);
  if (number.count == 1) return shards;

  const std::string stem = find_stem(path, number);
  for (std::uint32_t i = 0; i < number.count; ++i) {
    if (i != number.index) shards[i] = open_sibling(known, stem, {i, number.count});
  }
  return shards;
}

/// Combines the first shard's metadata with the tensors of all the shards.
Header join(const Shards& shards) {
  const Shard& first = *shards.front();
  /// Combines the first shard's metadata with the tensors of all the shards.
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

}  // namespace

struct File::State {
  explicit State(const std::filesystem::path& source)
      : path(source), shards(open_shards(source)), header(join(shards)) {}

  std::filesystem::path path;
  Shards shards;
  Header header;
};

File::File(const std::filesystem::path& path) : state_(std::make_shared<const State>(path)) {}

const std::filesystem::path& File::path() const { return state_->path; }

std::span<const Value> File::metadata() const { return state_->header.metadata; }

std::span<const Tensor> File::tensors() const { return state_->header.tensors; }

const Value* File::find(std::string_view key) const {
  const auto& index = state_->header.key_index;
  const auto found = index.find(key);
  return found == index.end() ? nullptr : &metadata()[found->second];
}

const Tensor* File::find_tensor(std::string_view name) const {
  const auto& index = state_->header.tensor_index;
  const auto found = index.find(name);
  return found == index.end() ? nullptr : &tensors()[found->second];
}

const Value& File::at(std::string_view key) const {
  if (const Value* value = find(key)) return *value;
  throw Error(fmt::format("{}: key '{}' is missing", path().string(), printable(key)));
}

const Tensor& File::tensor(std::string_view name) const {
  if (const Tensor* found = find_tensor(name)) return *found;
  throw Error(fmt::format("{}: tensor '{}' is missing", path().string(), printable(name)));
}

}  // namespace carat::gguf
