#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace carat::cli {

enum class Digest : std::uint8_t { sha256, git_blob };

/// In hexadecimal. `on_progress` hears how many bytes have been read.
std::string digest_of(const std::filesystem::path& path, Digest kind,
                      const std::function<void(std::uint64_t)>& on_progress = {});

}  // namespace carat::cli
