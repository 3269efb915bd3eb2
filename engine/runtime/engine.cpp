#include "engine/runtime/engine.h"

#include "engine/sampling/speculative/mtp_drafter.h"
#include "engine/sampling/speculative/ngram_drafter.h"

namespace carat {

Engine::Engine(const std::filesystem::path& path, const LoadOptions& options)
    : files_(path, options),
      vocabulary_(std::make_shared<const Vocabulary>(files_.file)),
      chat_format_(files_.file, vocabulary_),
      sampling_defaults_(SamplingDefaults::read(files_.file)) {
  files_.place([&](Placement placement) {
    const MemoryPlan& on_gpu = placement.info.gpu_memory;
    // Where a named file falls to the CPU, the load has already said so.
    const bool may_use_gpu = on_gpu.vision > 0 || (placement.info.device == Device::cuda &&
                                                   files_.options.mmproj.empty());
    files_.sight.try_on_gpu(may_use_gpu ? std::optional(on_gpu.vision) : std::nullopt);
    if (files_.small_model)
      files_.small_model->load(on_gpu.drafter > 0 ? Device::cuda : Device::cpu, placement.machine);
    runtime_ = std::make_unique<Runtime>(std::move(placement));
  });
}

std::unique_ptr<Drafter> Engine::make_drafter() {
  if (files_.small_model) return files_.small_model->make_drafter();
  if (files_.weights.assistant) return std::make_unique<MtpDrafter>(*runtime_, files_.weights);
  return std::make_unique<NgramDrafter>();
}

MediaSpans Engine::find_images(std::span<const Message> messages, std::span<const Token> prompt) {
  const auto& markers = chat_format_.markers().image;
  return markers ? MediaSpans(files_.sight, messages, prompt, markers->placeholder) : MediaSpans();
}

}  // namespace carat
