#include <cuda_fp16.h>

#include "examples/carat/bench/kernels/gpu_loops.h"

namespace carat::cli::trials {
namespace {

constexpr int block_threads = 512;
constexpr int chains = 8;
constexpr int rounds = 2048;

/// One instruction for a warp. Returns its products.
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

__global__ void narrow_kernel(const float* floats, __half* halves, std::size_t count) {
  const std::size_t i = std::size_t{blockIdx.x} * block_threads + threadIdx.x;
  if (i < count) halves[i] = __float2half(floats[i]);
}

}  // namespace

void queue_arithmetic(GpuUnit unit, int blocks, GpuReport* report) {
  void (*const kernels[])(int, GpuReport*) = {
      arithmetic_kernel<GpuUnit::f32>, arithmetic_kernel<GpuUnit::dp4a>,
      arithmetic_kernel<GpuUnit::mma_f16>, arithmetic_kernel<GpuUnit::mma_int8>};
  kernels[static_cast<int>(unit)]<<<blocks, block_threads, 0, cudaStreamPerThread>>>(0, report);
}

void queue_read(const void* zeros, std::size_t bytes, int blocks, GpuReport* report) {
  read_kernel<<<blocks, block_threads, 0, cudaStreamPerThread>>>(static_cast<const int4*>(zeros),
                                                                 bytes / sizeof(int4), report);
}

void queue_narrowing(const float* floats, void* halves, std::size_t count) {
  const unsigned blocks = (count + block_threads - 1) / block_threads;
  narrow_kernel<<<blocks, block_threads, 0, cudaStreamPerThread>>>(
      floats, static_cast<__half*>(halves), count);
}

}  // namespace carat::cli::trials
