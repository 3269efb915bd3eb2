// Moves halves from global memory through shared memory to the tensor cores.
#pragma once

#include "cuda/encoder/launch.h"
#include "cuda/kernels/primitives.cuh"

namespace carat::cuda::encoder {

/// Starts copying 16 bytes, around the registers. Turing cannot, and copies at once. It is fast
/// only if each eight lanes take one aligned line of 128 bytes to another.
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

/// A lane's share of 16 x 16 halves. As mma_f16's B, each side is an operand of its own.
struct Fragment {
  uint2 top;
  uint2 bottom;
};

/// Which operand a fragment is to be. Each wants its quarters in another order of registers.
enum class Role { a, b, b_transposed };

/// `tile.at(row, column)` is where eight halves lie in shared memory.
template <Role role, class Tile>
__device__ Fragment load_fragment(const Tile& tile, int row, int column) {
  // Each eight lanes point to the rows of a quarter.
  const unsigned odd = threadIdx.x / 8 % 2 * 8;
  const unsigned late = threadIdx.x / 16 % 2 * 8;
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(
      role == Role::b ? tile.at(row + threadIdx.x % 8 + late, column + odd)
                      : tile.at(row + threadIdx.x % 8 + odd, column + late)));
  uint4 v;
  if constexpr (role == Role::b_transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(address)
                 : "memory");
  }
  return role == Role::a ? Fragment{{v.x, v.z}, {v.y, v.w}} : Fragment{{v.x, v.y}, {v.z, v.w}};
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

}  // namespace carat::cuda::encoder
