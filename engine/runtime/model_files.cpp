#include "engine/runtime/model_files.h"

#include <utility>

#include "engine/model/weights.h"

namespace carat {

ModelFiles::ModelFiles(const std::filesystem::path& path, LoadOptions asked)
    : file(path),
      weights(find_weights(file)),
      options(std::move(asked)),
      sight(weights.shape, options) {
  if (options.drafter.empty()) return;
  const gguf::File drafter(options.drafter);
  if (is_assistant(drafter)) {
    add_assistant(assistant_file_.emplace(drafter), weights);
  } else {
    small_model.emplace(drafter, file);
  }
}

void ModelFiles::place(const std::function<void(Placement)>& use) const {
  std::vector<Companion> companions;
  if (small_model) {
    companions.push_back({"the drafter", &MemoryPlan::drafter,
                          std::bind_front(&DraftModel::bytes_on, &*small_model)});
  }
  if (!options.mmproj.empty() || options.find_mmproj) {
    companions.push_back(
        {options.mmproj.empty() ? "" : "images", &MemoryPlan::vision,
         [this](Device device, const Machine&) { return sight.bytes_on(device); }});
  }
  carat::place(weights, options, use, gpu_hardware, companions);
}

}  // namespace carat
