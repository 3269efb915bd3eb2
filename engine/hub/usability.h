// Tells whether carat can use a file, before or after its download. It asks the engine's own
// loader, through Model::plan, so there is no second list of architectures or tensor types.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/hub/hub.h"

namespace carat::hub {

/// Throws an Error that says why a file is unusable. It reads no weights.
using FileCheck = std::function<void(const std::filesystem::path&)>;

void check_model(const std::filesystem::path& path);
FileCheck companion_check(const std::filesystem::path& model, Companion kind);

/// The weakest check: the file is a GGUF of any kind, and is not cut short.
void check_gguf(const std::filesystem::path& path);

/// Returns the message of the check's error, or nullopt if the file passes.
std::optional<std::string> problem_with(const std::filesystem::path& path, const FileCheck& check);

/// The first bytes of a remote file.
struct FileStart {
  std::string name;
  std::string bytes;
  std::uint64_t file_size;
};

struct HeaderProblem {
  std::string message;
  bool is_certain;  ///< false if the header may merely be longer than the bytes given
};

/// Runs the check on a model of which only the start of each shard is known.
std::optional<HeaderProblem> problem_with_headers(const std::vector<FileStart>& shards,
                                                  const FileCheck& check);

}  // namespace carat::hub
