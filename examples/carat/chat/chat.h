// The parts of `carat chat`: printing one answer, and holding a conversation at the terminal.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "carat/chat.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

/// Answers the message, or without one continues the last answer. Shows a progress bar during a
/// long prefill, streams the answer as it is decoded, and then prints the speeds.
Finish print_answer(Chat& chat, const std::optional<Message>& message,
                    const std::stop_token& stop = {});

/// Puts the images before the text and the clips after it, where the model was trained to find
/// them.
Message compose_message(std::string text, std::vector<Attachment> images,
                        const std::vector<Audio>& clips);

/// Loads a session file, and gets the mmproj if the session has images or audio. If it throws, the
/// chat is as it was.
void load_session(Chat& chat, const std::filesystem::path& path, const PrepareMmproj& prepare,
                  const std::stop_token& stop = {});

struct ConversationOptions {
  std::optional<std::string> first_message;      ///< is answered before anything is typed
  std::vector<Attachment> images;                ///< go with the first message
  std::vector<Audio> clips;                      ///< likewise
  std::optional<std::filesystem::path> session;  ///< is written after each answer
  bool is_single_turn = false;                   ///< ends the conversation after its first answer
  int image_budget = Image::default_budget;
  PrepareMmproj prepare_mmproj;
};

/// Talks with the person at the terminal until they leave.
void converse(const Model& model, Chat& chat, ConversationOptions options);

}  // namespace carat::cli
