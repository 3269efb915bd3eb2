// A backend normally runs a whole pass at once. These two cut the pass into shorter stages: to time
// it op by op, or to let LoadOptions::on_layer see the output of each layer.
#include <algorithm>
#include <optional>
#include <utility>

#include "carat/error.h"
#include "engine/model/gemma4.h"

namespace carat {
namespace {

class ObservedBackend final : public kernels::Backend {
 public:
  template <typename MakeBackend>
  ObservedBackend(const Graph& graph, kernels::split::Side side, const kernels::Program& part,
                  const MakeBackend& make_backend)
      : graph_(graph), program_(part) {
    auto op = program_.ops.begin();
    for (int index = 0; index < std::ssize(graph.sides); ++index) {
      if (graph.sides[index] != side && !graph.program.ops[index].streamed) continue;
      if (stages_.empty() || stages_.back().layer || stages_.back().original != op->stage)
        stages_.push_back({op->stage});
      if (graph.layer_outputs.contains(index)) stages_.back().layer = graph.layer_outputs.at(index);
      op++->stage = static_cast<int>(stages_.size()) - 1;
    }
    for (int& entry : program_.entries)
      entry =
          static_cast<int>(std::ranges::find(stages_, entry, &Stage::original) - stages_.begin());
    backend_ = make_backend(program_);
  }

  void run(const kernels::Batch& batch, int original) override {
    for (int stage = 0; stage < std::ssize(stages_); ++stage) {
      if (stages_[stage].original != original) continue;
      backend_->run(batch, stage);
      if (const auto layer = stages_[stage].layer)
        observe(*layer, program_.ops_of(stage).back(), batch);
    }
  }

  std::string description() const override { return backend_->description(); }
  std::span<const kernels::TokenLogit> candidates(int row) const override {
    return backend_->candidates(row);
  }
  bool logits_known_finite() const override { return backend_->logits_known_finite(); }
  void read(kernels::Buffer buffer, int first_row, std::span<float> values) override {
    backend_->read(buffer, first_row, values);
  }
  void write(kernels::Buffer buffer, int first_row, std::span<const float> values) override {
    backend_->write(buffer, first_row, values);
  }
  void read_cache(kernels::CacheSlice slice, std::span<std::byte> rows) override {
    backend_->read_cache(slice, rows);
  }
  void write_cache(kernels::CacheSlice slice, std::span<const std::byte> rows) override {
    backend_->write_cache(slice, rows);
  }
  std::pmr::memory_resource* host_memory() override { return backend_->host_memory(); }

 private:
  struct Stage {
    int original = 0;               ///< the stage of the uncut program that this is part of
    std::optional<int> layer = {};  ///< set if its last op writes that layer's output
  };

  void observe(int layer, const kernels::Op& op, const kernels::Batch& batch) {
    const kernels::Buffer output = std::get<kernels::NormAdd>(op.kind).output;
    const std::size_t rows = batch.count(op.rows);
    if (rows == 0) return;
    std::vector<float> states(rows * output.width);
    backend_->read(output, 0, states);
    for (std::size_t row = 0; row < rows; ++row) {
      graph_.on_layer(layer, batch.rows[row].position,
                      std::span(states).subspan(row * output.width, output.width));
    }
    backend_->write(output, 0, states);
  }

  const Graph& graph_;
  kernels::Program program_;
  std::vector<Stage> stages_;
  std::unique_ptr<kernels::Backend> backend_;
};

}  // namespace

void separate_ops(Graph& graph) {
  if (std::ranges::count(graph.sides, kernels::split::other(graph.sides.front())) > 0)
    throw Error("a model that is split between the GPU and the CPU cannot run uncompiled");
  kernels::Program& program = graph.program;
  for (int& entry : program.entries)
    entry = static_cast<int>(program.ops_of(entry).data() - program.ops.data());
  for (int i = 0; i < std::ssize(program.ops); ++i) program.ops[i].stage = i;
}

std::unique_ptr<kernels::Backend> make_observed_backend(
    const Graph& graph, kernels::split::Side side, const kernels::Program& part,
    const std::function<std::unique_ptr<kernels::Backend>(const kernels::Program&)>& make_backend) {
  if (!graph.on_layer) return make_backend(part);
  return std::make_unique<ObservedBackend>(graph, side, part, make_backend);
}

}  // namespace carat
