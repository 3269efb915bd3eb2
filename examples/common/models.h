// From the model named on the command line to a file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace carat::cli {

/// At most one is set; with neither, it is the default model.
struct ModelChoice {
  std::optional<std::string> name;        ///< -m: a file, a short name or "demo"
  std::optional<std::string> repository;  ///< -hf: owner/name[:quant] or a short name
};

/// The model's file, downloaded first if need be.
std::filesystem::path locate(const ModelChoice& choice);

}  // namespace carat::cli
