#include "engine/engine.h"

#include "engine/host_memory.h"

namespace carat {

Engine::Engine(const std::filesystem::path& path, const LoadOptions& options)
    : file_(path),
      weights_(find_weights(file_)),
      vocabulary_(std::make_shared<const Vocabulary>(file_)),
      chat_format_(file_, vocabulary_),
      sampling_defaults_(SamplingDefaults::read(file_)) {
  place(weights_, options, [&](Placement placement) {
    const MappedWeights mapped = placement.mapped;
    // Weights that exceed the memory would only push each other out again.
    const bool all_fit = placement.info.host_memory.resident < placement.machine.host.bytes;
    runtime_ = std::make_unique<Runtime>(std::move(placement));

    for (const auto& tensor : mapped.uploaded) release(tensor);
    for (const auto& table : mapped.lazy) expect_random_reads(table);
    if (!all_fit) return;
    for (const auto& tensor : mapped.resident) read_ahead(tensor);
  });
}

}  // namespace carat
