// Twins: Gemma 4 files with seeded random weights. They run exactly as fast as the real ones and
// talk nonsense.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace carat::synthetic {

struct Options {
  std::string shape = "e2b";  ///< one of shape_names()
  std::string types = "qat";  ///< one of type_names(); "qat" is the mix in Google's Q4_0 files
  std::uint64_t seed = 0;
};

/// The published sizes, then "tiny-e", "tiny-dense" and "tiny-moe": a few MB with every feature of
/// a family.
std::vector<std::string> shape_names();
std::vector<std::string> type_names();

/// Reports bytes of weights written. It may throw to abandon the file.
using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// The same options give the same bytes on every platform. Throws Error for an unknown name.
void write(const std::filesystem::path& path, const Options& options,
           const OnProgress& on_progress = {});

/// The same for the companion file that lets a twin see. "qat" gives BF16, as Google's has. There
/// is no audio encoder in it.
void write_mmproj(const std::filesystem::path& path, const Options& options,
                  const OnProgress& on_progress = {});

/// The same for its assistant, in llama.cpp's layout. "qat" gives Q4_0 throughout. Those of the E
/// sizes keep their clusters.
void write_assistant(const std::filesystem::path& path, const Options& options,
                     const OnProgress& on_progress = {});

}  // namespace carat::synthetic
