#include "cuda/backend.h"

#include <fmt/format.h>

#include <optional>
#include <utility>
#include <vector>

#include "cuda/executor.h"
#include "cuda/geometry.h"
#include "kernels/cache_rows.h"

namespace carat::cuda {
namespace {

using kernels::Buffer;
using kernels::Program;
using kernels::TokenLogit;

/// What the weights and the workspace take, measured by laying them out over nothing.
kernels::Footprint measure(const Program& program, const Hardware& hardware) {
  Arena weight_arena;
  Arena scratch_arena;
  const DeviceWeights weights(program, weight_arena);
  const Workspace workspace(program, weights, hardware, scratch_arena);
  return {weight_arena.used(), scratch_arena.used()};
}

/// The order within a run of the KV cache, which kernels/cache.cuh describes.
struct RunOrder {
  static_assert(key_run == kernels::slice_alignment);
  static constexpr std::uint8_t q8_bias = 128;

  static int element(int size, bool is_value, int token, int i) {
    return is_value ? (size + i) * key_run + token : token * size + i;
  }

  static int scale(int size, bool is_value, int token, int block) {
    return is_value ? size + block * key_run + token : token * size / 32 + block;
  }
};

/// Host memory for the whole runs that hold some tokens of a cache, head after head.
struct HostRuns {
  HostRuns(const kernels::Cache& cache, std::size_t row_bytes)
      : head_bytes(
            cache.token_bytes() *
            round_up(static_cast<int>(row_bytes / cache.heads / cache.token_bytes()), key_run)),
        bytes(head_bytes * cache.heads),
        tiles(cache, bytes.data(), head_bytes) {}

  std::size_t head_bytes;
  std::vector<std::byte> bytes;
  kernels::CacheTiles<RunOrder> tiles;
};

class CudaBackend final : public kernels::Backend {
 public:
  CudaBackend(const Program& program, const Hardware& hardware, const kernels::Footprint& sizes,
              const Options& options)
      : program_(program),
        on_op_timed_(options.on_op_timed),
        hardware_(hardware),
        weight_memory_(allocate_device(sizes.weights, "the weights")),
        weights_(lay_out_weights()),
        uploader_(upload_weights(options.threads)),
        scratch_memory_(allocate_device(sizes.scratch, "scratch")),
        workspace_(lay_out_workspace()),
        staging_(program, options.threads),
        candidates_(
            allocate_pinned(sizeof(TokenLogit) * kernels::max_candidates * program.max_outputs)),
        executor_(
            hardware_, workspace_,
            uploader_ ? std::make_unique<WeightStream>(weights_.streamed(), *uploader_) : nullptr,
            stream_.get(), static_cast<bool>(on_op_timed_)) {}

  std::string description() const override {
    return fmt::format("CUDA, {}, {} kernels{}", hardware_.name, family_name(hardware_.family),
                       blas_ && *blas_ == nullptr ? ", without cuBLAS" : "");
  }

  void run(const kernels::Batch& batch, int stage) override {
    if (batch.rows.empty()) return;
    if (program_.is_entry(stage)) {
      if (uploader_) synchronise(stream_.get());  // the last batch may have left out its last stage
      not_finite() = 0;
      shape_ = staging_.upload(batch, stage, stream_.get());
    }
    // Scoring a text is how models are compared, so cuBLAS must not round float weights for it.
    const bool scores_text = shape_.in_runs && shape_.num_outputs == shape_.rows;
    const bool uses_blas = shape_.rows >= workspace_.least_blas_rows && !scores_text;
    const Blas* blas = uses_blas ? load_blas() : nullptr;
    executor_.run({program_, hardware_, weights_, workspace_, staging_, candidate_rows(),
                   &not_finite(), blas != nullptr},
                  shape_, stage, blas);
    candidate_count_ = batch.candidates;
    if (on_op_timed_) {
      const kernels::Op* op = program_.ops_of(stage).data();
      for (const double seconds : executor_.op_seconds(stage))
        on_op_timed_(program_, *op++, batch, seconds);
    }
    // Streamed weights can travel ahead only if the host does not wait between stages.
    if (uploader_) record(stage_done_, stream_.get());
    if (!uploader_ || stage + 1 == program_.end_of_pass(stage)) synchronise(stream_.get());
  }

  std::span<const TokenLogit> candidates(int row) const override {
    return {candidate_rows() + row * kernels::max_candidates, candidate_count_};
  }

  bool logits_known_finite() const override { return candidate_count_ == 0 && not_finite() == 0; }

  void read(Buffer buffer, int first_row, std::span<float> values) override {
    const std::size_t row_bytes = sizeof(float) * buffer.width;
    copy_rows(values.data(), row_bytes, row_address(buffer, first_row), pitch(buffer), buffer,
              values.size());
  }

  void write(Buffer buffer, int first_row, std::span<const float> values) override {
    const std::size_t row_bytes = sizeof(float) * buffer.width;
    copy_rows(row_address(buffer, first_row), pitch(buffer), values.data(), row_bytes, buffer,
              values.size());
  }

  void read_cache(kernels::CacheSlice slice, std::span<std::byte> rows) override {
    HostRuns runs(program_.caches[slice.cache], rows.size());
    copy_runs(slice, runs, /*into_page=*/false);
    runs.tiles.read(rows);
  }

  void write_cache(kernels::CacheSlice slice, std::span<const std::byte> rows) override {
    HostRuns runs(program_.caches[slice.cache], rows.size());
    runs.tiles.write(rows);
    copy_runs(slice, runs, /*into_page=*/true);
  }

  std::pmr::memory_resource* host_memory() override { return &pinned_; }

  bool has_cublas() const { return blas_ && *blas_ != nullptr; }

 private:
  DeviceWeights lay_out_weights() const {
    Arena arena(weight_memory_.get());
    return {program_, arena};
  }

  /// Returns the uploader if it is still needed. Otherwise the scratch takes its memory.
  std::unique_ptr<Uploader> upload_weights(int threads) const {
    auto uploader = std::make_unique<Uploader>(weights_.piece_bytes(), hardware_, threads);
    weights_.upload(*uploader);
    return weights_.streamed().empty() ? nullptr : std::move(uploader);
  }

  Workspace lay_out_workspace() const {
    Arena arena(scratch_memory_.get());
    return {program_, weights_, hardware_, arena};
  }

  const Blas* load_blas() {
    if (!blas_) {
      blas_ = Blas::load(stream_.get(), workspace_.blas_workspace, workspace_.blas_workspace_bytes);
    }
    return blas_->get();
  }

  int& not_finite() const { return *reinterpret_cast<int*>(not_finite_.get()); }
  TokenLogit* candidate_rows() const { return reinterpret_cast<TokenLogit*>(candidates_.get()); }

  std::size_t pitch(Buffer buffer) const {
    return sizeof(float) * workspace_.floats(buffer).stride;
  }

  float* row_address(Buffer buffer, std::size_t row) const {
    const Floats floats = workspace_.floats(buffer);
    return floats.data + row * floats.stride;
  }

  void copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                 Buffer buffer, std::size_t count) const {
    const std::size_t row_bytes = sizeof(float) * buffer.width;
    check(to_pitch == from_pitch
              ? cudaMemcpyAsync(to, from, sizeof(float) * count, cudaMemcpyDefault, stream_.get())
              : cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, count / buffer.width,
                                  cudaMemcpyDefault, stream_.get()),
          "copying rows");
    synchronise(stream_.get());
  }

  /// The copies have a stream of their own, so that they run beside a batch.
  void copy_runs(kernels::CacheSlice slice, HostRuns& runs, bool into_page) {
    // With streamed weights, a batch that has ended for the host may still be storing its keys.
    if (uploader_) check(cudaEventSynchronize(stage_done_.get()), "waiting for a batch");
    const kernels::Cache& cache = program_.caches[slice.cache];
    staging_.with_page(cache.pool, slice.page, [&](std::byte* page) {
      for (std::size_t head = 0; std::cmp_less(head, cache.heads); ++head) {
        std::byte* from = page + program_.page_offset(slice.cache) +
                          (head * program_.page_tokens + slice.first) * cache.token_bytes();
        std::byte* to = &runs.bytes[head * runs.head_bytes];
        if (into_page) std::swap(from, to);
        check(cudaMemcpyAsync(to, from, runs.head_bytes, cudaMemcpyDefault, cache_stream_.get()),
              "copying a KV page");
      }
      synchronise(cache_stream_.get());
    });
  }

  const Program& program_;
  kernels::OnOpTimed on_op_timed_;
  Hardware hardware_;
  CudaStream stream_ = make_stream();
  CudaStream cache_stream_ = make_stream();
  CudaEvent stage_done_ = make_event();  ///< recorded only if weights are streamed
  DeviceMemory weight_memory_;
  DeviceWeights weights_;
  std::unique_ptr<Uploader> uploader_;  ///< null unless weights are streamed
  DeviceMemory scratch_memory_;
  Workspace workspace_;
  Staging staging_;
  BatchShape shape_;
  PinnedResource pinned_;
  PinnedMemory not_finite_ = allocate_pinned(sizeof(int));
  PinnedMemory candidates_;
  std::size_t candidate_count_ = 0;
  std::optional<std::unique_ptr<Blas>> blas_;  ///< unset until a batch is long enough for it
  Executor executor_;
};

}  // namespace

kernels::Footprint footprint(const Program& program, const Hardware& hardware) {
  const kernels::Footprint sizes = measure(program, hardware);
  Arena arena;
  const DeviceWeights weights(program, arena);
  const bool streams = !weights.streamed().empty();
  const std::size_t total = allocated_bytes(sizes.weights) + allocated_bytes(sizes.scratch) +
                            allocated_bytes(Staging::device_bytes(program)) +
                            allocated_bytes(streams ? weights.piece_bytes() : 0) +
                            Staging::unused_slab_bytes(program);
  // The ring for streamed weights shares the weights' allocation, but it is scratch.
  const std::size_t resident = sizes.weights - (streams ? weights.ring_bytes() : 0);
  return {resident, total - resident};
}

std::unique_ptr<kernels::Backend> make_backend(const Program& program, const Options& options) {
  return make_backend(program, find_hardware(options), options);
}

std::unique_ptr<kernels::Backend> make_backend(const Program& program, const Hardware& hardware,
                                               const Options& options) {
  return std::make_unique<CudaBackend>(program, hardware, measure(program, hardware), options);
}

bool has_cublas(const kernels::Backend& backend) {
  return dynamic_cast<const CudaBackend&>(backend).has_cublas();
}

}  // namespace carat::cuda
