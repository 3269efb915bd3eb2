#include "engine/engine.h"

#include "cuda/backend.h"
#include "engine/host_memory.h"
#include "kernels/cpu/backend.h"

namespace carat {

Engine::Engine(const std::filesystem::path& path, const LoadOptions& options)
    : file_(path),
      weights_(find_weights(file_)),
      vocabulary_(std::make_shared<const Vocabulary>(file_)),
      chat_format_(file_, vocabulary_),
      sampling_defaults_(SamplingDefaults::read(file_)) {
  for (const auto& table : weights_.lazy) expect_random_reads(table);

  place(weights_, options, [&](Placement placement) {
    const Device device = placement.info.device;
    runtime_ = std::make_unique<Runtime>(std::move(placement), [&](const auto& program) {
      if (device == Device::cuda) return cuda::make_backend(program, {options.gpu_isa});
      return kernels::cpu::make_backend(program, {options.isa, options.threads});
    });
  });

  // Weights that exceed the memory would only push each other out again.
  const ModelInfo& info = runtime_->info();
  if (info.device == Device::cpu && info.memory.resident < host_memory_bytes()) {
    for (const auto& tensor : weights_.resident) read_ahead(tensor);
  }
}

}  // namespace carat
