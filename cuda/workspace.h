// All scratch memory on the device, laid out once for the largest batch.
#pragma once

#include <array>
#include <vector>

#include "cuda/hardware.h"
#include "cuda/launch.h"
#include "cuda/runtime.h"
#include "cuda/weights.h"

namespace carat::cuda {

/// From this many rows on, writing the weights out as bf16 for cuBLAS costs less than it saves.
inline constexpr int blas_rows = 224;

/// The most blocks over which one row's attention is spread.
int attention_blocks(const Hardware& hardware);

/// How the operand of a product over `rows` rows is rounded; bf16 means that cuBLAS multiplies.
Form operand_form(Format format, int rows, const Hardware& hardware, bool has_blas);

/// The most weight rows that cuBLAS takes in one call.
int blas_slab_rows(const Tiles& tiles);

struct Workspace {
  Workspace(const kernels::Program& program, const Weights& weights, const Hardware& hardware,
            Arena& arena);

  Floats floats(kernels::Buffer buffer) const {
    return {slots[buffer.slot].data + buffer.offset, slots[buffer.slot].stride};
  }

  std::vector<Floats> slots;
  std::vector<Floats> turns;  ///< for each rotation
  /// Two, so that a product can read one while it fills the other for the next.
  std::array<std::byte*, 2> operands{};
  float* up_products = nullptr;  ///< where a gate and its up differ in format
  float* partial_values = nullptr;
  float* partial_statistics = nullptr;
  RankKey* leaders = nullptr;

  kernels::Assignment* assignments = nullptr;
  kernels::ExpertGroup* expert_groups = nullptr;
  float* expert_results = nullptr;

  std::byte* expanded_weights = nullptr;
  float* blas_sums = nullptr;
  std::byte* blas_workspace = nullptr;
  std::size_t blas_workspace_bytes = 0;  ///< 0 if cuBLAS is never used

  int resident_capacity = 0;
  ResidentTask* resident_tasks = nullptr;
  TaskCounter* resident_counters = nullptr;
};

}  // namespace carat::cuda
