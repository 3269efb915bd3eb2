#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "carat/model.h"
#include "examples/carat/bench/table.h"
#include "examples/carat/bench/workload.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/models.h"

namespace carat::cli {

enum class ReportFormat { markdown, json, csv };

struct PeerChoice {
  std::string program;
  std::vector<std::string> flags = {};
};

/// Times prefill and decode for every combination of the lists, unless another mode is chosen.
struct BenchCommand {
  ModelChoice model;
  std::vector<ModelChoice> earlier_models;  ///< if -m is repeated, all but the last
  Companions companions;
  LoadOptions load;  ///< its `threads` and `batch` are replaced from the lists
  std::vector<int> prompts = {512};
  std::vector<int> generations = {128};
  std::vector<int> depths = {0};
  std::vector<int> streams = {1};
  std::vector<int> steps = {1};
  std::vector<int> threads = {0};
  std::vector<int> batches = {0};
  std::vector<double> acceptances = {};
  bool top = false;  ///< decode asks for the top-k logits, not the whole row
  int repetitions = 5;
  ReportFormat format = ReportFormat::markdown;
  std::optional<std::string> ladder;  ///< the shape of its synthetic models
  std::optional<std::filesystem::path> ladder_folder;
  bool sweep = false;
  bool profile = false;
  std::vector<PeerChoice> peers;
  int image_tokens = 0;   ///< if above 0, it times an image
  int audio_seconds = 0;  ///< if above 0, it times an audio clip
};

/// The options for the modes that take only one value each for threads and batch.
LoadOptions single_load_options(const BenchCommand& command);

std::vector<Workload> workloads_of(const BenchCommand& command);

/// Times each op of the workloads, for --profile.
Report profile_ops(const BenchCommand& command);
std::string profile_markdown(const Report& profile);

void add_flags(CLI::App& app, BenchCommand& bench);
void run(const BenchCommand& command);

}  // namespace carat::cli
