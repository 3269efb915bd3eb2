// Measures how fast a GPU can read memory and multiply, with kernels that do nothing else.
#include <algorithm>

#include "examples/carat/bench/kernels/processor.h"

namespace carat::cli::kernel_bench {
namespace {

constexpr int block_threads = 512;
constexpr int chains = 8;
constexpr int rounds = 2048;

enum class GpuUnit { f32, dp4a, mma_f16, mma_int8 };

/// Lies in device memory.
struct GpuReport {
  double operations;  ///< done by the last arithmetic kernel
  int sink;           ///< keeps the results, which are all zero, from being optimised away
};

/// Issues one instruction for a warp, and returns how many multiply-adds it does.
template <GpuUnit unit>
__device__ int multiply_once(int (&sum)[4], int x) {
  if constexpr (unit == GpuUnit::f32) {
    asm volatile("fma.rn.f32 %0, %0, 0f3F000000, %1;" : "+r"(sum[0]) : "r"(x));
    return 32;
  } else if constexpr (unit == GpuUnit::dp4a) {
    asm volatile("dp4a.s32.s32 %0, %1, %1, %0;" : "+r"(sum[0]) : "r"(x));
    return 32 * 4;
  } else if constexpr (unit == GpuUnit::mma_f16) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %4}, {%4}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(x));
    return 16 * 8 * 8;
  } else {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(x));
    return 16 * 8 * 32;
#else
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%2}, {%0, %1};"
                 : "+r"(sum[0]), "+r"(sum[1])
                 : "r"(x));
    return 8 * 8 * 16;
#endif
  }
}

template <GpuUnit unit>
__global__ void arithmetic_kernel(int x, GpuReport* report) {
  int sums[chains][4];
  for (int i = 0; i < 4 * chains; ++i) sums[i / 4][i % 4] = x * i;  // so that no two are merged
  int products = 0;
#pragma unroll 16
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (auto& sum : sums) products = multiply_once<unit>(sum, x);
  }
  int total = 0;
  for (const auto& sum : sums) total ^= sum[0] ^ sum[1] ^ sum[2] ^ sum[3];
  if (total != 0) report->sink = total;
  if (blockIdx.x == 0 && threadIdx.x == 0)
    report->operations = 2.0 * products * chains * rounds * (block_threads / 32) * gridDim.x;
}

__global__ void read_kernel(const int4* data, std::size_t count, GpuReport* report) {
  int total = 0;
#pragma unroll 4
  for (std::size_t i = blockIdx.x * block_threads + threadIdx.x; i < count;
       i += gridDim.x * block_threads) {
    const int4 four = __ldcs(data + i);
    total ^= four.x ^ four.y ^ four.z ^ four.w;
  }
  if (total != 0) report->sink = total;
}

void must(cudaError_t status) {
  if (status != cudaSuccess) throw Error(std::string("CUDA failed: ") + cudaGetErrorString(status));
}

template <class T>
std::shared_ptr<T> zeros_on_device(std::size_t count) {
  void* memory = nullptr;
  must(cudaMalloc(&memory, count * sizeof(T)));
  std::shared_ptr<T> owner(static_cast<T*>(memory), cudaFree);
  must(cudaMemsetAsync(memory, 0, count * sizeof(T), cudaStreamPerThread));
  return owner;
}

/// The shortest time of one kernel. Several are queued together, to hide the launch latency.
double best_seconds(double seconds, const std::function<void()>& queue) {
  constexpr int together = 8;
  const auto launch = [&] {
    for (int i = 0; i < together; ++i) queue();
    must(cudaGetLastError());
    must(cudaStreamSynchronize(cudaStreamPerThread));
  };
  return sorted_samples(seconds, [&] { return stopwatch(launch); }).front() / together;
}

template <GpuUnit unit>
double peak_rate(int blocks, GpuReport* report, double seconds) {
  const double least = best_seconds(seconds, [&] {
    arithmetic_kernel<unit><<<blocks, block_threads, 0, cudaStreamPerThread>>>(0, report);
  });
  GpuReport done{};
  must(cudaMemcpy(&done, report, sizeof done, cudaMemcpyDeviceToHost));
  return done.operations / least;
}

}  // namespace

void measure_gpu_ceilings(Processor& processor, double seconds) {
  if (processor.rotation == 0) {
    std::size_t free = 0;
    std::size_t total = 0;
    must(cudaMemGetInfo(&free, &total));
    processor.rotation = std::min<std::size_t>(1 << 30, free / 4);
  }
  int multiprocessors = 0;
  must(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  const int blocks = 32 * multiprocessors;  // so many that an uneven last wave hardly shows

  const auto report = zeros_on_device<GpuReport>(1);
  const std::size_t count = (processor.rotation + sizeof(int4) - 1) / sizeof(int4);
  const auto zeros = zeros_on_device<int4>(count);
  const auto read = [&] {
    read_kernel<<<blocks, block_threads, 0, cudaStreamPerThread>>>(zeros.get(), count,
                                                                   report.get());
  };
  Ceilings& ceilings = processor.ceilings;
  ceilings.read = static_cast<double>(processor.rotation) / best_seconds(seconds, read);
  ceilings.f32 = peak_rate<GpuUnit::f32>(blocks, report.get(), seconds);
  if (processor.options.isa == "dp4a") {
    ceilings.int8 = peak_rate<GpuUnit::dp4a>(blocks, report.get(), seconds);
  } else {
    ceilings.f16 = peak_rate<GpuUnit::mma_f16>(blocks, report.get(), seconds);
    ceilings.int8 = peak_rate<GpuUnit::mma_int8>(blocks, report.get(), seconds);
  }
}

}  // namespace carat::cli::kernel_bench
