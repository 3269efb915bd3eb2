#include "examples/carat/bench/kernels/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "examples/carat/bench/kernels/isa/baselines.h"
#include "examples/carat/bench/process.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/synth/noise.h"

namespace carat::cli::kernel_bench {
namespace {

/// The loops and the Eigen matmul that were compiled for one instruction set.
struct IsaCode {
  const Loops& loops;
  EigenMatMul* eigen;
};

IsaCode code_for(const std::string& isa) {
#if defined(__x86_64__)
  if (isa == "avx512") return {avx512_loops, avx512_eigen};
  if (isa == "avx-vnni") return {avx_vnni_loops, avx2_eigen};
  if (isa == "avx2") return {avx2_loops, avx2_eigen};
#elif defined(__aarch64__)
  if (isa == "neon") return {neon_loops, portable_eigen};
#endif
  if (isa == "portable") return {portable_loops, portable_eigen};
  throw Error(fmt::format("the instruction set \"{}\" has no loops to measure ceilings with", isa));
}

/// The best rate that the threads reach together. Each calls `work`, which returns how much it did.
double best_rate(int threads, double seconds, const std::function<double(int)>& work) {
  const auto sample = [&] {
    double done = 0;
    const double elapsed = stopwatch([&] {
#pragma omp parallel for num_threads(threads) reduction(+ : done)
      for (int thread = 0; thread < threads; ++thread) done += work(thread);
    });
    return done / elapsed;
  };
  return sorted_samples(seconds, sample).back();
}

constexpr std::size_t cache_line = 64;

/// Reads `streams` equal parts side by side. Loading one byte brings in its whole cache line.
template <int streams, int level>
double read_streams(std::span<const std::byte> bytes) {
  constexpr std::size_t ahead = (streams == 1 ? 64 : 16) * cache_line;
  const std::size_t part = (bytes.size() - ahead) / streams / cache_line * cache_line;
  for (std::size_t at = 0; at < part; at += cache_line) {
#pragma GCC unroll 8
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* byte = &bytes[stream * part + at];
      __builtin_prefetch(byte + ahead, 0, 4 - level);
      [[maybe_unused]] const std::byte value = *static_cast<const volatile std::byte*>(byte);
    }
  }
  return static_cast<double>(part * streams);
}

double read_ceiling(std::size_t bytes, int threads, double seconds) {
  const std::size_t share = std::max(bytes / threads, 128 * cache_line);
  const std::vector<std::byte> memory(share * threads, std::byte{1});
  double best = 0;
  // Processors differ in how many streams, and which cache level to prefetch into, suit them best.
  for (const auto read_share :
       {read_streams<1, 1>, read_streams<4, 1>, read_streams<4, 2>, read_streams<8, 2>}) {
    const auto read = [&](int thread) { return read_share({&memory[thread * share], share}); };
    best = std::max(best, best_rate(threads, seconds, read));
  }
  return best;
}

/// Eigen would not parallelise a matmul of one row, so each thread takes a slab of the weights.
class EigenBaseline final : public Baseline {
 public:
  EigenBaseline(EigenMatMul* eigen, int threads, const DenseMatMul& matmul, kernels::Copies copies)
      : eigen_(eigen),
        threads_(threads),
        matmul_(matmul),
        copies_(copies),
        output_(static_cast<std::size_t>(matmul.rows) * matmul.outputs) {
    for (int copy = 1; copy < copies.launches * copies.in_each; ++copy)
      weights_.emplace_back(matmul.weights.begin(), matmul.weights.end());
  }

  std::vector<float> multiply() override {
    time();
    return output_;
  }

  double time() override {
    const int first = launches_++ % copies_.launches * copies_.in_each;
    return stopwatch([&] { launch(first); }) / copies_.in_each;
  }

 private:
  void launch(int first_copy) {
    const DenseMatMul& p = matmul_;
#pragma omp parallel num_threads(threads_)
    for (int copy = first_copy; copy < first_copy + copies_.in_each; ++copy) {
      const float* weights = copy == 0 ? p.weights.data() : weights_[copy - 1].data();
#pragma omp for
      for (std::ptrdiff_t slab = 0; slab < threads_; ++slab) {
        const std::ptrdiff_t first = slab * (p.outputs / 16) / threads_ * 16;
        const std::ptrdiff_t end = (slab + 1) * (p.outputs / 16) / threads_ * 16;
        if (end == first) continue;
        eigen_({weights + first * p.inputs, p.input.data(), &output_[first], end - first, p.inputs,
                p.rows, p.outputs});
      }
    }
  }

  EigenMatMul* eigen_;
  int threads_;
  DenseMatMul matmul_;
  kernels::Copies copies_;
  std::vector<std::vector<float>> weights_;
  std::vector<float> output_;
  int launches_ = 0;
};

void measure_cpu(Processor& processor, const KernelSettings& settings) {
  const IsaCode code = code_for(processor.options.isa);
  const int threads = processor.options.threads;
  if (processor.rotation == 0)
    processor.rotation = std::clamp<std::size_t>(4 * last_level_cache_bytes(), 256 << 20, 1 << 30);
  const auto peak = [&](double (*loop)()) {
    return best_rate(threads, 2 * settings.seconds, [&](int /*thread*/) { return loop(); });
  };
  processor.ceilings = {.read = read_ceiling(processor.rotation, threads, settings.seconds),
                        .f32 = peak(code.loops.multiply_floats),
                        .int8 = peak(code.loops.multiply_bytes)};
  if (!settings.baselines) return;
  processor.baseline_name = "Eigen";
  processor.baseline_weight_bytes = sizeof(float);
  processor.make_baseline = [=](const DenseMatMul& matmul, kernels::Copies copies) {
    return std::make_unique<EigenBaseline>(code.eigen, threads, matmul, copies);
  };
}

class CublasBaseline final : public Baseline {
 public:
  CublasBaseline(const DenseMatMul& matmul, kernels::Copies copies)
      : input_(matmul.input),
        cublas_(
            {gguf::TensorType::f32, matmul.outputs, matmul.inputs, std::as_bytes(matmul.weights)},
            {.gpu = true, .isa = "cublas", .max_rows = matmul.rows, .copies = copies}) {}

  std::vector<float> multiply() override { return cublas_(input_); }
  double time() override { return cublas_.time(); }

 private:
  std::span<const float> input_;
  kernels::Product cublas_;
};

/// Operations a second in a matmul of two random square matrices.
double cublas_rate(int side, double seconds) {
  synthetic::Random random(0);
  std::vector<float> square(side * side);
  for (float& value : square) value = random.between(-1, 1);
  CublasBaseline cublas({square, square, side, side, side}, {1, 4});
  cublas.multiply();
  return 2.0 * side * side * side / sorted_samples(seconds, [&] { return cublas.time(); }).front();
}

void measure_gpu(Processor& processor, const KernelSettings& settings) {
#ifdef CARAT_HAS_CUDA
  measure_gpu_ceilings(processor, settings.seconds);
#endif
  try {
    // From Hopper on, cuBLAS has instructions that outrun a loop of `mma`. Without tensor cores a
    // tiny matmul just shows that cuBLAS is there.
    double& f16 = processor.ceilings.f16;
    const double rate = f16 > 0 ? cublas_rate(4096, settings.seconds) : cublas_rate(32, 0);
    if (f16 > 0) f16 = std::max(f16, rate);
  } catch (const Error& error) {
    return notify(fmt::format("the GPU has no baseline: {}", error.what()));
  }
  if (!settings.baselines) return;
  processor.baseline_name = "cuBLAS";
  processor.baseline_weight_bytes = sizeof(std::uint16_t);
  processor.make_baseline = [](const DenseMatMul& matmul, kernels::Copies copies) {
    return std::make_unique<CublasBaseline>(matmul, copies);
  };
}

}  // namespace

Processor measure_processor(const kernels::Options& options, const KernelSettings& settings) {
  Processor processor{options, kernels::Selection(32, 1, options).description(), settings.rotation};
  options.gpu ? measure_gpu(processor, settings) : measure_cpu(processor, settings);
  return processor;
}

std::vector<double> sorted_samples(double seconds, const std::function<double()>& sample) {
  std::vector<double> samples;
  while (samples.size() < 3 || seconds > 0)
    seconds -= stopwatch([&] { samples.push_back(sample()); });
  std::ranges::sort(samples);
  return samples;
}

double stopwatch(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace carat::cli::kernel_bench
