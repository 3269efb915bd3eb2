// From the model named on the command line to a file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "engine/hub/hub.h"

namespace carat::cli {

/// At most one is set; with neither, it is the default model.
struct ModelChoice {
  std::optional<std::string> name;           ///< -m: a file, a short name or "demo"
  std::optional<hub::Reference> repository;  ///< -hf

  bool is_default() const { return !name && !repository; }
};

hub::Reference default_model();

/// Takes a short name such as "e2b", or "owner/name" with an optional ":selector".
std::optional<hub::Reference> find_repository(std::string_view text);

/// The model's file, downloaded first if need be.
hub::ModelFile find_model(const ModelChoice& choice);
inline std::filesystem::path locate(const ModelChoice& choice) { return find_model(choice).path; }

/// The small model that comes with carat.
std::filesystem::path locate_demo();

/// As `locate`, for what -md names. "demo" is the bundled model's drafter.
std::filesystem::path locate_drafter(const std::string& name);

}  // namespace carat::cli
