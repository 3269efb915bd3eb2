#include "engine/runtime/loaded_model.h"

#include <array>
#include <utility>

#include "engine/sampling/speculative/ngram_drafter.h"

namespace carat {
namespace {

/// Each encoder's part of the memory plan, in the order in which they get room on the GPU.
constexpr std::array encoder_parts = {std::pair(Modality::image, &MemoryPlan::vision),
                                      std::pair(Modality::audio, &MemoryPlan::audio)};

}  // namespace

LoadedModel::LoadedModel(const std::filesystem::path& path, const LoadOptions& options)
    : file_(path),
      weights_(find_weights(file_)),
      options_(options),
      encoder_(weights_.config, options) {
  if (options.drafter.empty()) return;
  const gguf::File drafter(options.drafter);
  if (is_assistant(drafter)) {
    add_assistant(mtp_file_.emplace(drafter), weights_);
  } else {
    draft_model_.emplace(drafter, file_);
  }
}

std::shared_ptr<LoadedModel> LoadedModel::load(const std::filesystem::path& path,
                                               const LoadOptions& options) {
  // The weights are checked first, so that a wrong file is told what it is, not what it lacks.
  std::shared_ptr<LoadedModel> model(new LoadedModel(path, options));
  model->vocabulary_ = std::make_shared<const Vocabulary>(model->file_);
  model->chat_format_.emplace(model->file_, model->vocabulary_);
  model->sampling_defaults_ = SamplingDefaults::read(model->file_);
  model->place_with_companions(
      [&](PlacementOption chosen) { model->load_onto(std::move(chosen)); });
  return model;
}

ModelInfo LoadedModel::plan(const std::filesystem::path& path, const LoadOptions& options) {
  ModelInfo info;
  LoadedModel(path, options).place_with_companions([&](PlacementOption chosen) {
    info = std::move(chosen.info);
  });
  return info;
}

void LoadedModel::place_with_companions(const std::function<void(PlacementOption)>& use) const {
  std::vector<Companion> companions;
  if (draft_model_) {
    companions.push_back({"the drafter", &MemoryPlan::drafter,
                          std::bind_front(&DraftModel::bytes_on, &*draft_model_)});
  }
  if (!options_.mmproj.empty() || options_.find_mmproj) {
    for (const auto& [modality, part] : encoder_parts) {
      const auto bytes_on = [this, kind = modality](Device device, const Machine&) {
        return encoder_.bytes_on(kind, device);
      };
      companions.push_back({name_of(modality), part, bytes_on, options_.mmproj.empty()});
    }
  }
  place(weights_, options_, use, gpu_device, companions);
}

void LoadedModel::load_onto(PlacementOption placement) {
  const MemoryPlan& on_gpu = placement.info.gpu_memory;
  for (const auto& [modality, part] : encoder_parts) {
    // If an mmproj was named and falls to the CPU, there has already been a notice of that.
    const bool may_encode_on_gpu =
        on_gpu.*part > 0 || (placement.info.device == Device::cuda && options_.mmproj.empty());
    encoder_.try_on_gpu(modality, may_encode_on_gpu ? std::optional(on_gpu.*part) : std::nullopt);
  }
  if (draft_model_)
    draft_model_->load(on_gpu.drafter > 0 ? Device::cuda : Device::cpu, placement.machine);

  runner_ = std::make_unique<ModelRunner>(std::move(placement));
  ModelRunner& draft_runner = draft_model_ ? draft_model_->runner() : *runner_;
  loop_ = std::make_unique<StepLoop>(*runner_, draft_runner, encoder_);
}

std::unique_ptr<Drafter> LoadedModel::make_drafter(SequenceState& sequence) {
  if (draft_model_) return draft_model_->make_drafter(sequence);
  if (mtp_file_) return std::make_unique<MtpDrafter>(sequence, weights_);
  return std::make_unique<NgramDrafter>(sequence.tokens());
}

Fingerprint LoadedModel::fingerprint() {
  const std::scoped_lock lock(fingerprinting_);
  if (!fingerprint_) fingerprint_ = fingerprint_of(file_, weights_.config);
  return *fingerprint_;
}

Fingerprint LoadedModel::mmproj_fingerprint() {
  const std::scoped_lock lock(fingerprinting_);
  if (!mmproj_fingerprint_) mmproj_fingerprint_ = fingerprint_of(encoder_.file());
  return *mmproj_fingerprint_;
}

MediaSpans LoadedModel::find_media(std::span<const Message> messages,
                                   std::span<const Token> prompt) {
  return {encoder_, messages, prompt, chat_format().markers()};
}

}  // namespace carat
