// Moves halves from global memory through shared memory to the tensor cores.
#pragma once

#include "cuda/dense/launch.h"
#include "cuda/device/primitives.cuh"

namespace carat::cuda::dense {

/// Rows are an odd multiple of 16 bytes apart, so that any eight lie on different banks.
template <int rows, int columns>
struct alignas(16) SharedTile {
  Half halves[rows][columns + 8];
};

/// Starts copying 16 bytes, around the registers. Turing cannot, and copies at once.
__device__ inline void start_copy(Half* shared, const Half* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global)
               : "memory");
#else
  *reinterpret_cast<uint4*>(shared) = *reinterpret_cast<const uint4*>(global);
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

/// Has a block start copying a tile from row `first` on. Rows past the last of `count` repeat it.
template <int threads, int rows, int columns>
__device__ void start_copy(SharedTile<rows, columns>& tile, const Half* matrix, int stride,
                           int first, int count) {
  constexpr int row_pieces = columns / 8;
  static_assert(rows * row_pieces % threads == 0);
#pragma unroll
  for (int turn = 0; turn < rows * row_pieces / threads; ++turn) {
    const unsigned piece = turn * threads + threadIdx.x;
    const int row = piece / row_pieces;
    const int column = piece % row_pieces * 8;
    start_copy(&tile.halves[row][column], matrix + min(first + row, count - 1) * stride + column);
  }
}

/// A lane's share of 16 x 16 halves. As mma_f16's B, each side is an operand of its own.
struct Fragment {
  uint2 top;
  uint2 bottom;
};

template <bool transposed = false, class Tile>
__device__ Fragment load_fragment(const Tile& tile, int row, int column) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(
      &tile.halves[row + threadIdx.x % 16][column + threadIdx.x % 32 / 16 * 8]));
  Fragment f;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f.top.x), "=r"(f.top.y), "=r"(f.bottom.x), "=r"(f.bottom.y)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f.top.x), "=r"(f.bottom.x), "=r"(f.top.y), "=r"(f.bottom.y)
                 : "r"(address)
                 : "memory");
  }
  return f;
}

/// Adds a b^T to 16 x 16 sums, of which a lane holds two neighbours in each of two rows, twice.
__device__ inline void multiply(const Fragment& a, const Fragment& b, float4& left, float4& right) {
  mma_f16(left, a.top, a.bottom, b.top);
  mma_f16(right, a.top, a.bottom, b.bottom);
}

/// The two sums in the upper row, or in the lower.
__device__ inline float2 side_of(float4 sums, int side) {
  return side == 0 ? float2{sums.x, sums.y} : float2{sums.z, sums.w};
}

}  // namespace carat::cuda::dense
