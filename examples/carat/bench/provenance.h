// What really ran, as found in the process that ran it.
#pragma once

#include <filesystem>
#include <functional>

#include "carat/model.h"
#include "examples/carat/bench/table.h"

namespace carat::cli {

/// The file's name, size and SHA-256.
Report attest_file(const std::filesystem::path& path);

/// This executable, and the commit that it was built from.
Report attest_program();

/// The "program" and the "model", whose file is read to the end.
Report attest_run(const std::filesystem::path& model);

/// The device, threads and layers.
Report attest_plan(const ModelInfo& info);

/// The same for a model that has run, with its kernels and the GPU libraries now mapped.
Report attest_engine(const Model& model);

/// Loads the model in a fresh process. Adds "engine" and "memory" to what `work` returns.
Report run_attested(const std::filesystem::path& file, const LoadOptions& load,
                    const std::function<Report(const Model&)>& work);

// The same for people.
std::string describe_file(const Report& file);
std::string describe_program(const Report& program);
std::string describe_run(const Report& run);
std::string describe_engine(const Report& engine);

}  // namespace carat::cli
