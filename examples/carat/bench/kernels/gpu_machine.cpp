#include <cublas_v2.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>

#include "examples/carat/bench/kernels/gpu_loops.h"
#include "examples/carat/bench/kernels/machine.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/synth/noise.h"

namespace carat::cli::trials {
namespace {

void must(cudaError_t status) {
  if (status != cudaSuccess)
    throw Error(fmt::format("CUDA failed: {}", cudaGetErrorString(status)));
}

void finish_queue() {
  must(cudaGetLastError());
  must(cudaStreamSynchronize(cudaStreamPerThread));
}

void transfer(void* to, const void* from, std::size_t bytes) {
  must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread));
  finish_queue();
}

template <class T>
std::shared_ptr<T> on_device(std::size_t count) {
  void* memory = nullptr;
  must(cudaMalloc(&memory, count * sizeof(T)));
  return {static_cast<T*>(memory), cudaFree};
}

/// So many copies, one after another.
std::shared_ptr<std::uint16_t> halves_of(std::span<const float> values, int copies) {
  const auto floats = on_device<float>(values.size());
  auto halves = on_device<std::uint16_t>(values.size() * copies);
  transfer(floats.get(), values.data(), values.size_bytes());
  for (int copy = 0; copy < copies; ++copy)
    queue_narrowing(floats.get(), halves.get() + copy * values.size(), values.size());
  finish_queue();
  return halves;
}

/// Opened at run time, so that the program starts without it.
class Cublas {
 public:
  /// Null if it is missing.
  static std::shared_ptr<Cublas> open() {
    const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
    for (const std::string& path : {name, CARAT_CUDA_LIBRARIES "/" + name}) {
      if (void* library = dlopen(path.c_str(), RTLD_LAZY)) return std::make_shared<Cublas>(library);
    }
    return nullptr;
  }

  explicit Cublas(void* library) : library_(library) {
    constexpr std::size_t bytes = 32 << 20;  // NVIDIA's advice for Hopper
    workspace_ = on_device<std::byte>(bytes);
    cublasHandle_t handle = nullptr;
    call<decltype(cublasCreate_v2)>("cublasCreate_v2", &handle);
    handle_.reset(handle, find<decltype(cublasDestroy_v2)>("cublasDestroy_v2"));
    call<decltype(cublasSetStream_v2)>("cublasSetStream_v2", handle, cudaStreamPerThread);
    call<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2", handle, workspace_.get(), bytes);
  }

  void multiply(const DenseProduct& p, const void* weights, const void* input, float* output) {
    using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);
    const float one = 1;
    const float zero = 0;
    call<GemmEx>("cublasGemmEx", handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, p.outputs, p.rows,
                 p.inputs, &one, weights, CUDA_R_16F, p.inputs, input, CUDA_R_16F, p.inputs, &zero,
                 output, CUDA_R_32F, p.outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

 private:
  template <class Function>
  Function* find(const char* name) const {
    if (void* function = dlsym(library_, name)) return reinterpret_cast<Function*>(function);
    throw Error(fmt::format("cuBLAS lacks {}", name));
  }

  template <class Function, class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int status = find<Function>(name)(arguments...);
    if (status != 0) throw Error(fmt::format("{} failed with status {}", name, status));
  }

  void* library_;
  std::shared_ptr<std::byte> workspace_;
  std::shared_ptr<cublasContext> handle_;
};

/// Each launch is a graph, so that cuBLAS's work on the host is not timed.
class CublasPeer final : public Peer {
 public:
  CublasPeer(std::shared_ptr<Cublas> cublas, const DenseProduct& product, kernels::Copies copies)
      : cublas_(std::move(cublas)),
        product_(product),
        in_each_(copies.in_each),
        weights_(halves_of(product.weights, copies.launches * copies.in_each)),
        input_(halves_of(product.input, 1)),
        output_(on_device<float>(output_size())) {
    queue(0);  // loads the kernel, which may not happen in a capture
    finish_queue();
    for (int launch = 0; launch < copies.launches; ++launch) record(launch * in_each_);
  }

  std::vector<float> multiply() override {
    time();
    std::vector<float> output(output_size());
    transfer(output.data(), output_.get(), sizeof(float) * output.size());
    return output;
  }

  double time() override {
    const auto launch = [&] {
      must(cudaGraphLaunch(graphs_[launches_++ % graphs_.size()].get(), cudaStreamPerThread));
      finish_queue();
    };
    return stopwatch(launch) / in_each_;
  }

 private:
  std::size_t output_size() const { return std::size_t{1} * product_.rows * product_.outputs; }

  void queue(int copy) {
    cublas_->multiply(product_, weights_.get() + copy * product_.weights.size(), input_.get(),
                      output_.get());
  }

  void record(int first_copy) {
    must(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
    for (int copy = first_copy; copy < first_copy + in_each_; ++copy) queue(copy);
    cudaGraph_t captured = nullptr;
    must(cudaStreamEndCapture(cudaStreamPerThread, &captured));
    const std::shared_ptr<CUgraph_st> owner(captured, cudaGraphDestroy);
    cudaGraphExec_t graph = nullptr;
    must(cudaGraphInstantiate(&graph, captured));
    graphs_.emplace_back(graph, cudaGraphExecDestroy);
  }

  std::shared_ptr<Cublas> cublas_;
  DenseProduct product_;
  int in_each_;
  std::shared_ptr<std::uint16_t> weights_;
  std::shared_ptr<std::uint16_t> input_;
  std::shared_ptr<float> output_;
  std::vector<std::shared_ptr<CUgraphExec_st>> graphs_;
  std::size_t launches_ = 0;
};

/// The least seconds that the queued work takes, with several queued to hide the launch.
double best_seconds(double seconds, const std::function<void()>& queue) {
  constexpr int together = 8;
  const auto launch = [&] {
    for (int i = 0; i < together; ++i) queue();
    finish_queue();
  };
  return sorted_samples(seconds, [&] { return stopwatch(launch); }).front() / together;
}

Ceilings gpu_ceilings(const Machine& machine, int multiprocessors, double seconds) {
  const int blocks = 32 * multiprocessors;  // so many that an uneven deal hardly shows
  const auto report = on_device<GpuReport>(1);
  const auto peak = [&](GpuUnit unit) {
    const double least =
        best_seconds(seconds, [&] { queue_arithmetic(unit, blocks, report.get()); });
    GpuReport done{};
    transfer(&done, report.get(), sizeof done);
    return done.operations / least;
  };
  const auto zeros = on_device<std::byte>(machine.rotation);
  must(cudaMemsetAsync(zeros.get(), 0, machine.rotation, cudaStreamPerThread));
  const auto read = [&] { queue_read(zeros.get(), machine.rotation, blocks, report.get()); };
  const bool tensor_cores = machine.options.isa != "dp4a";
  return {.read = static_cast<double>(machine.rotation) / best_seconds(seconds, read),
          .f32 = peak(GpuUnit::f32),
          .f16 = tensor_cores ? peak(GpuUnit::mma_f16) : 0,
          .int8 = peak(tensor_cores ? GpuUnit::mma_int8 : GpuUnit::dp4a)};
}

/// From Hopper on, cuBLAS has instructions that outrun a loop of `mma`.
double cublas_ceiling(const std::shared_ptr<Cublas>& cublas, double seconds) {
  constexpr int side = 4096;
  synthetic::Random random(0);
  std::vector<float> square(side * side);
  for (float& value : square) value = random.between(-1, 1);
  CublasPeer peer(cublas, {square, square, side, side, side}, {1, 4});
  return 2.0 * side * side * side / sorted_samples(seconds, [&] { return peer.time(); }).front();
}

}  // namespace

void measure_gpu(Machine& machine, const Settings& settings) {
  cudaDeviceProp device{};
  must(cudaGetDeviceProperties(&device, 0));
  if (machine.rotation == 0) {
    std::size_t free = 0;
    std::size_t total = 0;
    must(cudaMemGetInfo(&free, &total));
    machine.rotation = std::min<std::size_t>(1 << 30, free / 4);
  }
  machine.ceilings = gpu_ceilings(machine, device.multiProcessorCount, settings.seconds);

  const std::shared_ptr<Cublas> cublas = Cublas::open();
  if (cublas == nullptr) return notify("cuBLAS is not installed, so the GPU has no peer");
  if (double& f16 = machine.ceilings.f16; f16 > 0)
    f16 = std::max(f16, cublas_ceiling(cublas, settings.seconds));
  if (!settings.peers) return;
  machine.peer_name = "cuBLAS";
  machine.peer_weight_bytes = sizeof(std::uint16_t);
  machine.make_peer = [cublas](const DenseProduct& product, kernels::Copies copies) {
    return std::make_unique<CublasPeer>(cublas, product, copies);
  };
}

}  // namespace carat::cli::trials
