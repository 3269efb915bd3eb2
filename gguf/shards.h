// A file may be cut into shards, "stem-00001-of-00003.gguf" and so on. Each is a whole GGUF file
// with some of the tensors, and the first also has the metadata.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "gguf/parser.h"
#include "gguf/system.h"

namespace carat::gguf {

/// One file on disk.
struct Shard {
  explicit Shard(std::filesystem::path source)
      : path(std::move(source)), mapping(path), header(parse(mapping.bytes(), path.native())) {}

  std::filesystem::path path;
  Mapping mapping;
  Header header;
};

using Shards = std::vector<std::unique_ptr<const Shard>>;

/// The file alone, or if it is any one of several shards, all of them in order.
Shards open_shards(const std::filesystem::path& path);

/// The first shard's metadata and the tensors of all.
Header join(const Shards& shards);

}  // namespace carat::gguf
