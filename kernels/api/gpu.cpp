#include "kernels/api/gpu.h"

#include <fmt/format.h>

#include "cuda/geometry.h"
#include "cuda/workspace.h"

namespace carat::kernels {
namespace {

/// The two tasks that end a Head step, with each launch recorded as a graph.
class GpuSelector final : public Selector {
 public:
  GpuSelector(int vocabulary, int count, const Options& options)
      : Selector(vocabulary, count, options),
        hardware_(cuda::find_hardware({options.isa})),
        leaders_(cuda::allocate_device(
            sizeof(cuda::RankKey) * cuda::block_threads * options.max_rows, "scratch")),
        best_(cuda::allocate_pinned(sizeof(TokenLogit) * max_candidates * options.max_rows)) {}

  std::string description() const override {
    return fmt::format("CUDA, {}, {} kernels", hardware_.name, cuda::family_name(hardware_.family));
  }

 private:
  void load(std::span<const float> logits) override {
    if (logits.size_bytes() != copy_bytes_) {
      logits_ = cuda::allocate_device(logits.size_bytes() * copy_count(), "logits");
      copy_bytes_ = logits.size_bytes();
      graphs_.clear();
      graphs_.resize(options_.copies.launches);
    }
    for (int copy = 0; copy < copy_count(); ++copy)
      cuda::copy_to_device(address(copy), logits.data(), copy_bytes_, stream_.get());
  }

  void launch(int index) override {
    if (!graphs_[index]) graphs_[index] = record(index);
    cuda::check(cudaGraphLaunch(graphs_[index].get(), stream_.get()), "launching a graph");
    cuda::synchronise(stream_.get());
  }

  cuda::Graph record(int index) const {
    // Before CUDA 12.3 a graph cannot hold the resident family's overlapping launches.
    const cuda::Family family = CUDART_VERSION >= 12030 ? hardware_.family : cuda::Family::mma;
    auto* const leaders = reinterpret_cast<cuda::RankKey*>(leaders_.get());
    const cuda::Stream stream = cuda::make_stream();
    return cuda::capture(stream.get(), [&] {
      for (int i = 0; i < options_.copies.in_each; ++i) {
        const cuda::Floats logits{address(index * options_.copies.in_each + i), vocabulary_};
        cuda::launch(
            cuda::PartialTopKTask{rows_ * cuda::leader_blocks, logits, vocabulary_, leaders},
            cuda::leaders_shared_bytes, family, stream.get());
        cuda::launch(cuda::SelectTask{rows_, logits, vocabulary_, leaders, count_, 0, candidates()},
                     cuda::select_shared_bytes, family, stream.get());
      }
    });
  }

  float* address(int copy) const {
    return reinterpret_cast<float*>(logits_.get() + copy * copy_bytes_);
  }

  TokenLogit* candidates() const override { return reinterpret_cast<TokenLogit*>(best_.get()); }

  cuda::Hardware hardware_;
  cuda::Stream stream_ = cuda::make_stream();
  cuda::DeviceMemory leaders_;
  cuda::PinnedMemory best_;
  cuda::DeviceMemory logits_;
  std::size_t copy_bytes_ = 0;
  std::vector<cuda::Graph> graphs_;
};

}  // namespace

Rounding gpu_rounding(const Backend& backend, const std::string& isa, Format format, int rows) {
  const bool has_blas = !backend.description().ends_with("without cuBLAS");
  const cuda::Form form = cuda::operand_form(format, rows, cuda::find_hardware({isa}), has_blas);
  if (form == cuda::Form::f32) return Rounding::none;
  return form == cuda::Form::bf16 ? Rounding::bf16 : Rounding::int8_blocks;
}

std::unique_ptr<Selector> make_gpu_selector(int vocabulary, int count, const Options& options) {
  return std::make_unique<GpuSelector>(vocabulary, count, options);
}

}  // namespace carat::kernels
