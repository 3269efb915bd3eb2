// The parts of `carat chat`: printing one answer, and holding a conversation at the terminal.
#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>
#include <vector>

#include "carat/chat.h"

namespace carat::cli {

/// Generates the chat's next answer. Shows a progress bar during a long prefill, streams the answer
/// as it is decoded, and then prints the speeds.
Finish print_answer(Chat& chat, const std::stop_token& stop = {});

/// Returns the image in a file. Throws if the file is bad or the model cannot take images.
using LoadImage = std::function<Image(const std::filesystem::path&, const std::stop_token&)>;

/// Talks with the person at the terminal until they leave. `images` go with their first message.
void converse(const Model& model, Chat& chat, std::vector<Attachment> images,
              const LoadImage& load_image);

}  // namespace carat::cli
