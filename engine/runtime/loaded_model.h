#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/model/fingerprint.h"
#include "engine/runtime/model_drafters.h"
#include "engine/runtime/step_loop.h"
#include "engine/text/chat_format.h"

namespace carat {

/// All that the copies of a Model, and their chats, sequences and schedulers, share and keep alive.
class LoadedModel {
 public:
  static std::shared_ptr<LoadedModel> load(const std::filesystem::path& path,
                                           const LoadOptions& options);

  /// Returns what `load` would settle on, without reading any weights.
  static ModelInfo plan(const std::filesystem::path& path, const LoadOptions& options);

  const std::shared_ptr<const Vocabulary>& vocabulary() const { return vocabulary_; }
  const ChatFormat& chat_format() const { return *chat_format_; }
  const SamplingDefaults& sampling_defaults() const { return sampling_defaults_; }
  ModelRunner& runner() { return *runner_; }
  StepLoop& loop() { return *loop_; }

  /// Returns a drafter for one answer: of the kind that was loaded, or else an n-gram drafter.
  std::unique_ptr<Drafter> make_drafter(SequenceState& sequence);

  /// Finds the messages' images and clips in `prompt`, which is those messages in the chat format.
  MediaSpans find_media(std::span<const Message> messages, std::span<const Token> prompt);

  /// These identify the weights that a KV cache comes from. Each is computed when it is first
  /// needed. The mmproj must have been opened by `MediaSpans::open_encoders`.
  Fingerprint fingerprint();
  Fingerprint mmproj_fingerprint();

  void notify(std::string_view notice) const {
    if (options_.on_notice) options_.on_notice(notice);
  }

 private:
  /// Opens the model, its drafter and its mmproj, and checks them against each other.
  LoadedModel(const std::filesystem::path& path, const LoadOptions& options);

  void place_with_companions(const std::function<void(PlacementOption)>& use) const;
  void load_onto(PlacementOption placement);

  gguf::File file_;
  Weights weights_;
  LoadOptions options_;
  EncoderCache encoder_;
  std::optional<gguf::File> mtp_file_;
  std::optional<DraftModel> draft_model_;

  std::mutex fingerprinting_;  ///< guards the next two
  std::optional<Fingerprint> fingerprint_;
  std::optional<Fingerprint> mmproj_fingerprint_;

  // Only `load` sets the rest.
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::optional<ChatFormat> chat_format_;
  SamplingDefaults sampling_defaults_;
  std::unique_ptr<ModelRunner> runner_;
  std::unique_ptr<StepLoop> loop_;
};

}  // namespace carat
