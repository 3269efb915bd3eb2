// Models from the Hugging Face hub, kept in the cache that huggingface_hub uses.
#pragma once

#include <filesystem>

#include "examples/hub/names.h"

namespace carat::hub {

/// The model's file, from the cache if it is there. Only otherwise is the network used.
std::filesystem::path get(const Reference& model);

/// As `get`, but first brings the cache up to the repository's latest commit.
std::filesystem::path update(const Reference& model);

}  // namespace carat::hub
