#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>
#include <vector>

#include "carat/chat.h"

namespace carat::cli {

/// Gives the image in a file, or throws if it is bad or the model cannot see.
using Attach = std::function<Image(const std::filesystem::path&, const std::stop_token&)>;

/// Talks with the person at the terminal until they leave. `images` go with their first message.
void converse(const Model& model, Chat& chat, std::vector<Attachment> images, const Attach& attach);

}  // namespace carat::cli
