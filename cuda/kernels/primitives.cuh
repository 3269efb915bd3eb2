// Arithmetic on four floats, warp reductions, and all inline PTX but that of wgmma.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "cuda/geometry.h"

namespace carat::cuda {

inline constexpr unsigned all_lanes = ~0U;

/// The optimiser cannot see through this. It would otherwise hoist every task's index arithmetic
/// out of the persistent kernel's loop, and spill it.
__device__ inline unsigned thread() {
  unsigned index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < block_threads);
  return index;
}
__device__ inline int lane() { return thread() % 32; }
__device__ inline int warp() { return thread() / 32; }

// In a tensor-core fragment a lane holds rows `fragment_row` and `fragment_row` + 8, and the four
// lanes of a quad divide the columns between them.
__device__ inline int fragment_row() { return lane() / 4; }
__device__ inline int quad_lane() { return lane() % 4; }

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ inline float4 operator-(float4 a, float4 b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}
__device__ inline float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
__device__ inline float4 operator*(float4 a, float b) { return a * float4{b, b, b, b}; }

/// sum + a . b. The kernels are compiled without contraction and fuse by hand, so that a formula
/// gives the same bits wherever it is inlined.
__device__ inline float dot(float4 a, float4 b, float sum = 0) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

template <class Function>
__device__ float4 each(float4 v, Function function) {
  return {function(v.x), function(v.y), function(v.z), function(v.w)};
}

template <int lanes = 32>
__device__ float lane_sum(float value) {
#pragma unroll
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(all_lanes, value, step);
  return value;
}

template <int lanes = 32, class Number>
__device__ Number lane_max(Number value) {
#pragma unroll
  for (int step = lanes / 2; step > 0; step /= 2) {
    value = max(value, __shfl_xor_sync(all_lanes, value, step));
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
/// Two reductions in hardware take a third of the time of ten shuffles.
template <>
__device__ inline RankKey lane_max(RankKey key) {
  const unsigned high = __reduce_max_sync(all_lanes, static_cast<unsigned>(key >> 32));
  const unsigned low = key >> 32 == high ? static_cast<unsigned>(key) : 0;
  return static_cast<RankKey>(high) << 32 | __reduce_max_sync(all_lanes, low);
}
#endif

__device__ inline float inverse_rms(float squares, int count, float epsilon) {
  return rsqrtf(__fdividef(squares, count) + epsilon);
}

__device__ inline float* at(const Floats& floats, int row, int column) {
  return floats.data + static_cast<std::size_t>(row) * floats.stride + column;
}

/// Reads through L2 alone: another block of the same kernel may have written the value.
__device__ inline float4 load4(const float* from) {
  return __ldcg(reinterpret_cast<const float4*>(from));
}
/// Returns zeros unless `enabled`. The compiler would branch around each load, and so keep them
/// apart.
__device__ inline float4 load4_if(bool enabled, const float* from) {
  float4 v{};
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cg.v4.f32 {%0,%1,%2,%3}, [%4];}"
               : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
               : "l"(from), "r"(static_cast<int>(enabled)));
  return v;
}
__device__ inline void store4(float* to, float4 value) { *reinterpret_cast<float4*>(to) = value; }

__device__ inline float2 unpack_f16(std::uint32_t pair) {
  return __half22float2(*reinterpret_cast<const __half2*>(&pair));
}
__device__ inline float4 unpack_f16(std::uint32_t first, std::uint32_t second) {
  const float2 a = unpack_f16(first);
  const float2 b = unpack_f16(second);
  return {a.x, a.y, b.x, b.y};
}

__device__ inline std::uint32_t pack_f16(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const std::uint32_t*>(&pair);
}

__device__ inline void store4(__half* to, float4 v) {
  struct alignas(8) Four {
    __half2 low, high;
  };
  *reinterpret_cast<Four*>(to) = {__floats2half2_rn(v.x, v.y), __floats2half2_rn(v.z, v.w)};
}

__device__ inline uint2 pack_bf16(float4 v) {
  const __nv_bfloat162 pairs[2] = {__floats2bfloat162_rn(v.x, v.y),
                                   __floats2bfloat162_rn(v.z, v.w)};
  return {*reinterpret_cast<const std::uint32_t*>(&pairs[0]),
          *reinterpret_cast<const std::uint32_t*>(&pairs[1])};
}

/// Stores four columns of a row, from `column` on, in the order of Form::bf16.
__device__ inline void store_bf16(std::byte* row, unsigned column, float4 values) {
  auto* const pairs = reinterpret_cast<std::uint32_t*>(row) + column / 16 * 8 + column / 4 % 4;
  const uint2 packed = pack_bf16(values);
  pairs[0] = packed.x;
  pairs[4] = packed.y;
}

/// Nanoseconds on a clock that all multiprocessors share.
__device__ inline Timestamp now() {
  Timestamp time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// A byte that is stored plus 128. Under the exponent of 2^23 it reads as a float, which avoids the
/// slow conversion unit.
__device__ inline float biased_byte(std::uint32_t four, int index) {
  return __uint_as_float(__byte_perm(four, 0x4B000000, 0x7440 + index)) - (8388608.0F + 128);
}

/// Returns `biased_byte(four, index) * scale` with the bias folded into the FMA. The scale must be
/// an f16 times a small power of two, so that the bias times the scale is exact.
__device__ inline float scaled_byte(std::uint32_t four, int index, float scale) {
  // Placing the byte in bits 8 to 15 of the float 32768 gives 32768 plus that byte.
  const float biased = __uint_as_float(__byte_perm(four, 0x47000000, 0x7404 + 16 * index));
  return fmaf(biased, scale, -(32768.0F + 128) * scale);
}

/// Component `index` of a vector; free when the index is known at compile time.
template <class Vector>
__device__ auto component(const Vector& v, int index) {
  return index < 2 ? (index == 0 ? v.x : v.y) : (index == 2 ? v.z : v.w);
}

/// Stores a lane's part of a fragment with its columns as rows, `stride` apart. `to` is the place
/// of the lane's first sum.
__device__ inline void store_fragment(float4 sums, float* to, int stride) {
  to[0] = sums.x;
  to[stride] = sums.y;
  to[8] = sums.z;
  to[stride + 8] = sums.w;
}

/// sums += A B for a 16 x 16 A and a 16 x 8 B of signed bytes. Turing has only the 8-row form.
__device__ inline void mma_s8(int4& sums, std::uint32_t top, std::uint32_t bottom,
                              std::uint32_t b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
      : "r"(top), "r"(bottom), "r"(b));
#else
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%4}, {%6}, {%0,%1};"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%5}, {%6}, {%2,%3};"
      : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
      : "r"(top), "r"(bottom), "r"(b));
#endif
}

/// The same over 32 columns.
__device__ inline void mma_s8(int4& sums, uint2 top, uint2 bottom, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
      : "r"(top.x), "r"(bottom.x), "r"(top.y), "r"(bottom.y), "r"(b.x), "r"(b.y));
#else
  mma_s8(sums, top.x, bottom.x, b.x);
  mma_s8(sums, top.y, bottom.y, b.y);
#endif
}

/// sums += A B for a 16 x 16 A and a 16 x 8 B of halves, summed in f32. Turing takes 8 columns.
__device__ inline void mma_f16(float4& sums, uint2 top, uint2 bottom, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, "
      "{%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, "
      "{%0,%1,%2,%3};"
#endif
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(top.x), "r"(bottom.x), "r"(top.y), "r"(bottom.y), "r"(b.x), "r"(b.y));
}

/// Starts copying 16 bytes, around the registers. Turing cannot, and copies at once. It is fast
/// only if each eight lanes take one aligned line of 128 bytes to another.
__device__ inline void start_copy(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global)
               : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

/// Makes a group of the copies started since the last.
__device__ inline void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Returns once all of the block's groups but the latest `pending` have arrived.
template <int pending>
__device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
  __syncthreads();
}

#if __CUDA_ARCH__ >= 900
/// Has Hopper's copy engine bring a range, aligned to 16 bytes, into L2.
__device__ inline void prefetch_by_thread(const void* data, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes));
}
#endif

inline constexpr int cache_line_bytes = 128;

/// Prefetches one cache line into L2.
__device__ inline void prefetch_line(const std::byte* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Asks for a range to be brought into L2, and does not wait for it.
__device__ inline void prefetch_by_warp(const void* data, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (lane() == 0) prefetch_by_thread(data, bytes);
#else
  for (int offset = cache_line_bytes * lane(); offset < bytes; offset += cache_line_bytes * 32)
    prefetch_line(static_cast<const std::byte*>(data) + offset);
#endif
}

/// Lets the next kernel of the stream start early, up to its own await_previous_kernel.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Publishes the block's earlier writes with a count. Unlike atomicAdd, it awaits no answer.
__device__ inline void release_increment(unsigned* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

/// Unlike an acquiring load, this lets the thread go on until it needs the value.
__device__ inline unsigned relaxed_load(const unsigned* counter) {
  unsigned value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

/// Makes visible what was published with a count that this thread has seen. Before CUDA 12.8 only
/// the full fence exists, which also waits for the thread's own accesses.
__device__ inline void acquire_fence() {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
  asm volatile("fence.acquire.gpu;" ::: "memory");
#else
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

}  // namespace carat::cuda
