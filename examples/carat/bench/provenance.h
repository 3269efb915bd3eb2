// Provenance: what really ran, as found by the process that ran it.
#pragma once

#include <filesystem>
#include <functional>

#include "carat/model.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

/// The file's name, size and SHA-256.
Report file_provenance(const std::filesystem::path& path);

/// This executable, and the commit that it was built from.
Report program_provenance();

/// The "program" and the "model". It reads the whole model file, to hash it.
Report run_provenance(const std::filesystem::path& model);

/// The device, threads and layers.
Report plan_provenance(const ModelInfo& info);

/// The same for a model that has run, with its kernels and the GPU libraries now loaded.
Report engine_provenance(const Model& model);

/// Loads the model in a fresh process. Adds "engine" and "memory" to what `work` returns.
Report measure_in_child(const std::filesystem::path& file, const LoadOptions& load,
                        const std::function<Report(const Model&)>& work);

// These turn the reports above into lines for people.
std::string describe_file(const Report& file);
std::string describe_program(const Report& program);
std::string describe_run(const Report& run);
std::string describe_engine(const Report& engine);

}  // namespace carat::cli
