#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace carat::hub {

/// What huggingface_hub takes from the environment, read the same way.
struct Settings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;         ///< may be empty
  std::string certificates;  ///< a bundle to trust in place of the system's; may be empty
  bool offline = false;
  std::chrono::seconds metadata_timeout;
  std::chrono::seconds stall_timeout;

  static Settings from_environment();
};

}  // namespace carat::hub
