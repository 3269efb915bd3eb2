#include "examples/carat/bench/provenance.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/hub/hub.h"
#include "examples/carat/bench/process.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {

const char* built_commit();  // written by commit.cmake

Report file_provenance(const std::filesystem::path& path) {
  const std::string hash = hub::sha256_of(path);
  return {{"path", path.string()}, {"bytes", std::filesystem::file_size(path)}, {"sha256", hash}};
}

Report program_provenance() {
  return {{"version", CARAT_VERSION},
          {"commit", built_commit()},
          {"executable", file_provenance(hub::module_path())}};
}

Report run_provenance(const std::filesystem::path& model) {
  return {{"program", program_provenance()}, {"model", file_provenance(model)}};
}

Report plan_provenance(const ModelInfo& info) {
  return {{"size", info.name},
          {"device", info.device == Device::cuda ? "cuda" : "cpu"},
          {"threads", info.threads},
          {"layers", info.layers},
          {"gpu_layers", info.gpu_layers},
          {"cpu_expert_layers", info.cpu_expert_layers},
          {"context", info.context}};
}

Report engine_provenance(const Model& model) {
  Report engine = plan_provenance(model.info());
  engine["backend"] = model.backend();
  engine["gpu_libraries"] = or_null(loaded_gpu_libraries());
  return engine;
}

Report measure_in_child(const std::filesystem::path& file, const LoadOptions& load,
                        const std::function<Report(const Model&)>& work) {
  return in_child([&] {
    // Planning starts the driver, so the driver's own memory is not counted below.
    LoadOptions silent = load;
    silent.on_notice = {};
    Model::plan(file, silent);
    const std::optional<std::size_t> before = free_gpu_bytes();

    const Model model = Model::load(file, load);
    Report result = work(model);
    result["engine"] = engine_provenance(model);
    result["memory"] = own_memory();
    // A loaded model never frees GPU memory, so what it holds now is its peak.
    const std::optional<std::size_t> after = free_gpu_bytes();
    const bool is_known = model.info().device == Device::cuda && before && after && after < before;
    result["memory"]["device"] = is_known ? Report(*before - *after) : Report();
    return result;
  });
}

std::string describe_file(const Report& file) {
  return printable_line(fmt::format("{} ({}, SHA-256 {})", file.at("path").get<std::string>(),
                                    format_size(file.at("bytes")),
                                    file.at("sha256").get<std::string>()));
}

std::string describe_program(const Report& program) {
  return fmt::format("carat {}, commit {}, {}", program.at("version").get<std::string>(),
                     program.at("commit").get<std::string>(),
                     describe_file(program.at("executable")));
}

std::string describe_run(const Report& run) {
  return fmt::format("- {}\n- {}\n", describe_program(run.at("program")),
                     describe_file(run.at("model")));
}

std::string describe_engine(const Report& engine) {
  const Report& libraries = engine.at("gpu_libraries");
  std::string loaded = libraries.is_null() ? "unknown" : "none";
  if (!libraries.empty())
    loaded = fmt::format("{}", fmt::join(libraries.get<std::vector<std::string>>(), ", "));
  return printable_line(
      fmt::format("{}; {} of {} layers on the GPU; context {}; GPU libraries loaded: {}",
                  engine.at("backend").get<std::string>(), engine.at("gpu_layers").get<int>(),
                  engine.at("layers").get<int>(), engine.at("context").get<int>(), loaded));
}

}  // namespace carat::cli
