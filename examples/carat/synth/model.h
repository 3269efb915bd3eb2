// Writes synthetic models: Gemma 4 files with seeded random weights. They have the shapes and
// tensor types of the real files, so they run as fast, and their output is nonsense.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "engine/model/sizes.h"

namespace carat::synthetic {

struct Options {
  std::string shape = "e2b";  ///< one of shape_names()
  std::string types = "qat";  ///< one of type_names(); "qat" is the mix in Google's Q4_0 files
  std::uint64_t seed = 0;
};

/// Returns the published sizes, and then "tiny-e", "tiny-dense" and "tiny-moe". Each of those takes
/// a few megabytes, and has every feature of its family.
std::vector<std::string> shape_names();
std::vector<std::string> type_names();

/// Throws Error for an unknown name.
ModelSize find_shape(const std::string& name);

/// Reports how many bytes of weights are written. It may throw to abandon the file.
using OnProgress = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// Writes a text model. The same options give the same bytes on every platform. Throws Error for an
/// unknown name.
void write(const std::filesystem::path& path, const Options& options,
           const OnProgress& on_progress = {});

/// Writes a text model of any shape. `options.shape` is not used.
void write_shape(const std::filesystem::path& path, const ModelSize& shape, const Options& options,
                 const OnProgress& on_progress = {});

/// Writes the model's multimodal projector (mmproj), with a vision encoder and, if its size has
/// one, an audio encoder. "qat" gives BF16, as in Google's files.
void write_mmproj(const std::filesystem::path& path, const Options& options,
                  const OnProgress& on_progress = {});

/// Writes the model's MTP drafter, which Google calls the assistant, in llama.cpp's layout. "qat"
/// gives Q4_0 throughout. The drafters of E2B and E4B have a clustered LM head.
void write_assistant(const std::filesystem::path& path, const Options& options,
                     const OnProgress& on_progress = {});

}  // namespace carat::synthetic
