#pragma once

#include <filesystem>
#include <memory>

#include "carat/gguf.h"
#include "carat/model.h"
#include "engine/runtime/model_files.h"
#include "engine/runtime/runtime.h"
#include "engine/sampling/sampler.h"
#include "engine/text/chat_format.h"
#include "engine/text/vocabulary.h"

namespace carat {

/// What the copies of a Model, and its sequences and chats, keep alive between them.
class Engine {
 public:
  Engine(const std::filesystem::path& path, const LoadOptions& options);

  const std::shared_ptr<const Vocabulary>& vocabulary() const { return vocabulary_; }
  const ChatFormat& chat_format() const { return chat_format_; }
  const SamplingDefaults& sampling_defaults() const { return sampling_defaults_; }
  Runtime& runtime() { return *runtime_; }

  /// For one answer: the drafter that was loaded, or else lookup.
  std::unique_ptr<Drafter> make_drafter();

  /// `prompt` is the messages in the chat format. Throws Error if the model cannot see their
  /// images.
  MediaSpans find_images(std::span<const Message> messages, std::span<const Token> prompt);

 private:
  ModelFiles files_;  ///< first, so that a wrong file is told what it is and not what it lacks
  std::shared_ptr<const Vocabulary> vocabulary_;
  ChatFormat chat_format_;
  SamplingDefaults sampling_defaults_;
  std::unique_ptr<Runtime> runtime_;
};

}  // namespace carat
