#include <cuda_fp16.h>
#include <fmt/format.h>

#include <algorithm>

#include "cuda/blas.h"
#include "cuda/geometry.h"
#include "cuda/workspace.h"
#include "kernels/api/arguments.h"
#include "kernels/api/runner.h"

namespace carat::kernels {
namespace {

void run_graph(const cuda::CudaGraph& graph, const cuda::CudaStream& stream) {
  cuda::check(cudaGraphLaunch(graph.get(), stream.get()), "launching a graph");
  cuda::synchronise(stream.get());
}

/// cuBLAS's GEMM on f16 operands. Each launch is a CUDA graph, so that the work that cuBLAS does on
/// the host is not timed.
class CublasMatMul final : public Runner, public Multiplier {
 public:
  CublasMatMul(const Matrix& matrix, const Options& options)
      : Runner(options, std::max(matrix.rows, matrix.columns)),
        outputs_(matrix.rows),
        inputs_(matrix.columns),
        weights_(cuda::allocate_device(weight_bytes() * copy_count(), "the weights")),
        input_(cuda::allocate_device(sizeof(__half) * inputs_ * options.max_rows, "the input")),
        output_(cuda::allocate_device(sizeof(float) * outputs_ * options.max_rows, "the output")) {
    if (blas_ == nullptr) throw Error("cuBLAS is not installed");
    upload_as_f16({reinterpret_cast<const float*>(matrix.data), matrix.bytes() / sizeof(float)},
                  weights_.get(), copy_count());
  }

  std::string description() const override { return fmt::format("CUDA, {}, cuBLAS", gpu_name_); }

  std::vector<float> multiply(std::span<const float> input) override {
    const int rows = count_rows("input", input.size(), inputs_, options_.max_rows);
    upload_as_f16(input, input_.get(), 1);
    rows_ = rows;
    queue(0);  // also loads cuBLAS's kernel, which may not happen during a capture
    std::vector<float> output(static_cast<std::size_t>(rows) * outputs_);
    cuda::check(cudaMemcpyAsync(output.data(), output_.get(), sizeof(float) * output.size(),
                                cudaMemcpyDeviceToHost, stream_.get()),
                "copying from the GPU");
    cuda::synchronise(stream_.get());
    graphs_.clear();
    return output;
  }

  Rounding rounding() const override {
    require_previous_call();
    return Rounding::f16;
  }

 private:
  static constexpr std::size_t workspace_bytes = 32 << 20;  // NVIDIA's advice for Hopper

  void prepare() override {
    const int in_each = options_.copies.in_each;
    for (int index = static_cast<int>(graphs_.size()); index < options_.copies.launches; ++index) {
      graphs_.push_back(cuda::capture(stream_.get(), [&] {
        for (int i = 0; i < in_each; ++i) queue(index * in_each + i);
      }));
    }
  }

  void launch(int index) override { run_graph(graphs_[index], stream_); }

  void queue(int copy) const {
    const cuda::Floats output{reinterpret_cast<float*>(output_.get()), outputs_};
    blas_->multiply({weights_.get() + copy * weight_bytes(), outputs_, input_.get(), rows_, inputs_,
                     output, /*f16=*/true});
  }

  void upload_as_f16(std::span<const float> values, std::byte* to, int copies) const {
    std::vector<__half> halves(values.size());
    std::ranges::transform(values, halves.begin(), [](float x) { return __float2half(x); });
    const std::size_t bytes = sizeof(__half) * halves.size();
    for (int copy = 0; copy < copies; ++copy)
      cuda::copy_to_device(to + copy * bytes, halves.data(), bytes, stream_.get());
    cuda::synchronise(stream_.get());
  }

  std::size_t weight_bytes() const { return sizeof(__half) * outputs_ * inputs_; }

  std::string gpu_name_ = cuda::find_hardware({}).name;
  int outputs_;
  int inputs_;
  cuda::CudaStream stream_ = cuda::make_stream();
  cuda::DeviceMemory weights_;
  cuda::DeviceMemory input_;
  cuda::DeviceMemory output_;
  cuda::DeviceMemory workspace_ = cuda::allocate_device(workspace_bytes, "cuBLAS");
  std::unique_ptr<cuda::Blas> blas_ =
      cuda::Blas::load(stream_.get(), workspace_.get(), workspace_bytes);
  std::vector<cuda::CudaGraph> graphs_;
};

/// The two top-k passes that end the LM head, with each launch recorded as a CUDA graph.
class GpuTopK final : public TopKRunner {
 public:
  GpuTopK(int vocabulary, int count, const Options& options)
      : TopKRunner(vocabulary, count, options),
        hardware_(cuda::find_hardware({options.isa})),
        bucket_maxima_(cuda::allocate_device(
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
    run_graph(graphs_[index], stream_);
  }

  cuda::CudaGraph record(int index) const {
    // Before CUDA 12.3 a graph cannot hold the persistent family's overlapping launches.
    const cuda::Family family = CUDART_VERSION >= 12030 ? hardware_.family : cuda::Family::mma;
    auto* const maxima = reinterpret_cast<cuda::RankKey*>(bucket_maxima_.get());
    const cuda::CudaStream stream = cuda::make_stream();
    return cuda::capture(stream.get(), [&] {
      for (int i = 0; i < options_.copies.in_each; ++i) {
        const cuda::Floats logits{address(index * options_.copies.in_each + i), vocabulary_};
        cuda::launch(
            cuda::PartialTopKTask{rows_ * cuda::partial_top_k_blocks, logits, vocabulary_, maxima},
            {cuda::partial_top_k_shared_bytes, family, stream.get()});
        cuda::launch(cuda::SelectTask{rows_, logits, vocabulary_, maxima, count_, 0, candidates()},
                     {cuda::select_shared_bytes, family, stream.get()});
      }
    });
  }

  float* address(int copy) const {
    return reinterpret_cast<float*>(logits_.get() + copy * copy_bytes_);
  }

  TokenLogit* candidates() const override { return reinterpret_cast<TokenLogit*>(best_.get()); }

  cuda::Hardware hardware_;
  cuda::CudaStream stream_ = cuda::make_stream();
  cuda::DeviceMemory bucket_maxima_;
  cuda::PinnedMemory best_;
  cuda::DeviceMemory logits_;
  std::size_t copy_bytes_ = 0;
  std::vector<cuda::CudaGraph> graphs_;
};

}  // namespace

Rounding gpu_rounding(const Backend& backend, const std::string& isa, const Matrix& matrix,
                      int rows) {
  const cuda::Tiles tiles = {nullptr, matrix.rows / cuda::strip_rows, matrix.columns,
                             matrix.format};
  const cuda::Form form =
      cuda::operand_form(tiles, rows, cuda::find_hardware({isa}), cuda::has_cublas(backend));
  if (form == cuda::Form::f32) return Rounding::none;
  return form == cuda::Form::bf16 ? Rounding::bf16 : Rounding::int8_blocks;
}

std::unique_ptr<Runner> make_cublas_matmul(const Matrix& matrix, const Options& options) {
  if (matrix.format != Format::f32) {
    throw Error(
        fmt::format("weights: expected F32 for cublas, found {}", format_info(matrix.format).name));
  }
  return std::make_unique<CublasMatMul>(matrix, options);
}

std::unique_ptr<Runner> make_gpu_top_k(int vocabulary, int count, const Options& options) {
  return std::make_unique<GpuTopK>(vocabulary, count, options);
}

}  // namespace carat::kernels
