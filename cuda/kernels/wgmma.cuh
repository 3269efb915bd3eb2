// Hopper's warpgroup matmul (wgmma). Four warps multiply 64 rows in their registers by a matrix in
// shared memory, while they go on with other work. Each warp's 16 rows and its sums lie as they do
// for mma.sync.
#pragma once

#include "cuda/kernels/primitives.cuh"

namespace carat::cuda {

/// A matrix in shared memory with rows of 64 or 128 bytes, which starts at a multiple of eight
/// rows. It is *swizzled*: the 16-byte pieces of a row are permuted, so that eight rows' pieces of
/// one column lie on different banks.
template <int row_bytes>
struct Swizzled {
  /// Returns where a row's piece lies.
  __device__ static unsigned offset(unsigned row, unsigned piece) {
    return row * row_bytes + (piece ^ row % 8 * row_bytes / 128) * 16;
  }

  /// Returns what wgmma takes for the matrix. Adding n to it moves 16 n bytes on.
  __device__ static std::uint64_t descriptor(const std::byte* shared) {
    constexpr std::uint64_t mode = row_bytes == 128 ? 1 : 2;
    constexpr std::uint64_t eight_rows = 8 * row_bytes / 16;
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
    return mode << 62 | eight_rows << 32 | 1 << 16 | (address & 0x3FFFF) / 16;
  }
};

/// Returns the first address from `shared` on at which a swizzled matrix may start.
__device__ inline std::byte* align_for_swizzle(std::byte* shared) {
  return shared + -static_cast<unsigned>(__cvta_generic_to_shared(shared)) % swizzle_alignment;
}

/// A lane's part of 16 rows by 16 columns: lane 4g + t has columns 2t, 2t + 1, 2t + 8 and 2t + 9 of
/// the rows g and g + 8.
struct RowFragment {
  uint2 top;
  uint2 bottom;
};

#define CARAT_FOUR(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define CARAT_SIXTEEN(i) CARAT_FOUR(i), CARAT_FOUR(i + 1), CARAT_FOUR(i + 2), CARAT_FOUR(i + 3)
#define CARAT_OPERANDS "r"(a.top.x), "r"(a.bottom.x), "r"(a.top.y), "r"(a.bottom.y), "l"(b)
#define CARAT_WGMMA_128(type)                                                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type               \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19," \
               "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37," \
               "%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55," \
               "%56,%57,%58,%59,%60,%61,%62,%63}, {%64,%65,%66,%67}, %68, 1, 1, 1, 0;"    \
               : CARAT_SIXTEEN(0), CARAT_SIXTEEN(4), CARAT_SIXTEEN(8), CARAT_SIXTEEN(12)  \
               : CARAT_OPERANDS)

// These start sums += a @ b^T over 16 columns, for a `b` of 32, 64 or 128 rows. A sum is a fragment
// for eight of those rows.
__device__ __forceinline__ void wgmma_f16_32(float4* sums, const RowFragment& a, std::uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,"
      "%12,%13,%14,%15}, {%16,%17,%18,%19}, %20, 1, 1, 1, 0;"
      : CARAT_SIXTEEN(0)
      : CARAT_OPERANDS);
}
__device__ __forceinline__ void wgmma_f16_128(float4* sums, const RowFragment& a, std::uint64_t b) {
  CARAT_WGMMA_128("f16");
}
__device__ __forceinline__ void wgmma_bf16(float4 (&sums)[64 / 8], const RowFragment& a,
                                           std::uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,"
      "%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, "
      "{%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
      : CARAT_SIXTEEN(0), CARAT_SIXTEEN(4)
      : CARAT_OPERANDS);
}
__device__ __forceinline__ void wgmma_bf16(float4 (&sums)[128 / 8], const RowFragment& a,
                                           std::uint64_t b) {
  CARAT_WGMMA_128("bf16");
}

/// Keeps the compiler from moving other uses of these sums across a wgmma's start or end.
template <int count>
__device__ __forceinline__ void pin(float4 (&sums)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : CARAT_FOUR(i)::"memory");
}

#undef CARAT_WGMMA_128
#undef CARAT_OPERANDS
#undef CARAT_SIXTEEN
#undef CARAT_FOUR

/// A group of wgmmas stands between these two, once its registers are written.
__device__ inline void begin_wgmma_group() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ inline void end_wgmma_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Returns once all of the warpgroup's groups but the latest `pending` are complete.
template <int pending>
__device__ void await_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// A barrier after which wgmma sees what the block has written to shared memory.
__device__ inline void publish_to_wgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

/// As await_copies, for copies that wgmma reads.
template <int pending>
__device__ void await_copies_for_wgmma() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
  publish_to_wgmma();
}

/// As start_copy, if `enabled`. Of the 16 bytes, those past `bytes` become zeros.
__device__ inline void start_padded_copy(bool enabled, void* shared, const void* global,
                                         int bytes) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;}" ::
          "r"(static_cast<unsigned>(__cvta_generic_to_shared(shared))),
      "l"(global), "r"(bytes), "r"(static_cast<int>(enabled))
      : "memory");
}

}  // namespace carat::cuda
