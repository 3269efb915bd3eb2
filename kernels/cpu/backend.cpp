#include "kernels/cpu/backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>

#include <algorithm>

#include "carat/error.h"
#include "carat/limits.h"
#include "kernels/cpu/instruction_sets.h"
#include "kernels/cpu/topology.h"
#include "kernels/cpu/worker.h"

namespace carat::kernels::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Program& program, const Options& options)
      : program_(program),
        set_(choose_set(options)),
        threads_(choose_threads(options)),
        workspace_(program, *set_.kernels, threads_),
        tables_(program) {
    for (const Op& step : program.ops) {
      if (const auto* head = std::get_if<LmHead>(&step.kind)) vocabulary_ = head->matrix.rows;
    }
  }

  std::string description() const override {
    return fmt::format("CPU, {}, {} thread{}", set_.name, threads_, threads_ == 1 ? "" : "s");
  }

  void run(const Batch& batch, int stage) override {
    if (program_.is_entry(stage)) reserve_pages(batch);
    candidate_count_ = std::min(batch.candidates, vocabulary_);
    progress_.reset();
#pragma omp parallel num_threads(threads_) if (threads_ > 1)
    run_steps(batch, stage, omp_get_thread_num());
  }

  std::span<const TokenLogit> candidates(int row) const override {
    return {workspace_.candidates + row * max_candidates,
            static_cast<std::size_t>(candidate_count_)};
  }

  void read(Buffer buffer, int first_row, std::span<float> values) override {
    for (int row = 0; row < std::ssize(values) / buffer.width; ++row)
      std::copy_n(workspace_.row(buffer, first_row + row), buffer.width,
                  &values[row * buffer.width]);
  }

  void write(Buffer buffer, int first_row, std::span<const float> values) override {
    for (int row = 0; row < std::ssize(values) / buffer.width; ++row)
      std::copy_n(&values[row * buffer.width], buffer.width,
                  workspace_.row(buffer, first_row + row));
  }

 private:
  /// May throw, so it comes before the threads start.
  void reserve_pages(const Batch& batch) {
    for (const PageTables& tables : batch.sequences) {
      for (std::size_t pool = 0; pool < workspace_.pools.size(); ++pool) {
        if (!tables[pool].empty()) workspace_.pools[pool].reserve(std::ranges::max(tables[pool]));
      }
    }
  }

  void run_steps(const Batch& batch, int stage, int thread) {
    Worker worker{.program = program_,
                  .batch = batch,
                  .kernels = *set_.kernels,
                  .workspace = workspace_,
                  .tables = tables_,
                  .scratch = workspace_.threads[thread],
                  .team = TeamMember(progress_, thread)};
    if (program_.is_entry(stage) && !program_.caches.empty()) compute_cos_sin(worker);
    for (const Op& step : program_.ops_of(stage))
      std::visit([&](const auto& operation) { cpu::run(worker, step, operation); }, step.kind);
  }

  const Program& program_;
  InstructionSet set_;
  int threads_;
  Workspace workspace_;
  SparseTables tables_;
  TeamProgress progress_{threads_};
  int vocabulary_ = 0;
  int candidate_count_ = 0;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported_sets()) names.push_back(set.name);
  return names;
}

InstructionSet choose_set(const Options& options) {
  for (const InstructionSet& set : supported_sets()) {
    if (options.isa == "auto" || options.isa == set.name) return set;
  }
  throw Error(
      fmt::format("instruction set: expected auto or one that this processor runs ({}), "
                  "found \"{}\"",
                  fmt::join(instruction_sets(), ", "), options.isa));
}

int choose_threads(const Options& options) {
  if (options.threads < 0 || options.threads > limits::max_threads)
    throw Error(
        fmt::format("threads: expected 0 to {}, found {}", limits::max_threads, options.threads));
  return options.threads > 0 ? options.threads : default_threads(allowed_processors());
}

Footprint footprint(const Program& program, const Options& options) {
  return {
      .weights = multiplied_bytes(program),
      .scratch = Workspace::bytes(program, *choose_set(options).kernels, choose_threads(options))};
}

std::unique_ptr<Backend> make_backend(const Program& program, const Options& options) {
  return std::make_unique<CpuBackend>(program, options);
}

}  // namespace carat::kernels::cpu
