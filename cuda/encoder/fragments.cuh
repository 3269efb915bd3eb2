// Moves halves from global memory through shared memory to the tensor cores.
#pragma once

#include "cuda/encoder/launch.h"
#include "cuda/kernels/primitives.cuh"

namespace carat::cuda::encoder {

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
/// Without tensor cores, the lanes hand each other their shares four columns at a time.
template <bool tensor_cores>
__device__ void multiply(const Fragment& a, const Fragment& b, float4& left, float4& right) {
  if constexpr (tensor_cores) {
    mma_f16(left, a.top, a.bottom, b.top);
    mma_f16(right, a.top, a.bottom, b.bottom);
  } else {
    const auto take = [](uint2 share, unsigned row, int owner) {
      return unpack_f16(__shfl_sync(all_lanes, share.x, 4 * row + owner),
                        __shfl_sync(all_lanes, share.y, 4 * row + owner));
    };
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
      const float4 top = take(a.top, threadIdx.x % 32 / 4, owner);
      const float4 bottom = take(a.bottom, threadIdx.x % 32 / 4, owner);
      const auto add = [&](uint2 share, float4 sums) {
        const float4 even = take(share, threadIdx.x % 4 * 2, owner);
        const float4 odd = take(share, threadIdx.x % 4 * 2 + 1, owner);
        return float4{dot(top, even, sums.x), dot(top, odd, sums.y), dot(bottom, even, sums.z),
                      dot(bottom, odd, sums.w)};
      };
      left = add(b.top, left);
      right = add(b.bottom, right);
    }
  }
}

/// The two sums in the upper row, or in the lower.
__device__ inline float2 side_of(float4 sums, int side) {
  return side == 0 ? float2{sums.x, sums.y} : float2{sums.z, sums.w};
}

}  // namespace carat::cuda::encoder
