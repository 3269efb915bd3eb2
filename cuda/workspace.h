// All scratch memory on the device, laid out once for the largest batch.
#pragma once

#include <array>
#include <vector>

#include "cuda/hardware.h"
#include "cuda/launch.h"
#include "cuda/runtime.h"
#include "cuda/weights.h"
#include "kernels/ops.h"

namespace carat::cuda {

/// Returns the input of an op that multiplies matrices, and null for the other ops.
inline const kernels::Input* matmul_input(const kernels::Op& op) {
  return std::visit(
      [](const auto& kind) -> const kernels::Input* {
        if constexpr (requires { kind.input; }) {
          return &kind.input;
        } else {
          return nullptr;
        }
      },
      op.kind);
}

/// Whether the input is its source, unchanged.
inline bool is_plain(const kernels::Input& input) { return !input.residual && input.norm.empty(); }

/// The arithmetic operations of a matmul, with a multiply-add as two.
inline double matmul_work(const Tiles& weights, int rows) {
  return 2.0 * rows * weights.strips * strip_rows * weights.columns;
}

/// The most blocks over which one row's attention is spread.
int attention_blocks(const Hardware& hardware);

/// The room for the partial results of attention, or of a matmul, that is split among blocks.
std::size_t partial_floats(const Hardware& hardware);

/// Returns from how many rows on converting the weights to bf16 for cuBLAS costs less than it
/// saves.
int blas_rows(Format format, const Hardware& hardware);

/// Whether cuBLAS, if it is available, multiplies that many rows by one of an op's matrices.
bool uses_blas(const kernels::Op& op, const Tiles& weights, int rows, const Hardware& hardware);

/// How the activations of a matmul over `rows` rows are quantised. cuBLAS and wgmma take bf16.
Form operand_form(const Tiles& weights, int rows, const Hardware& hardware, bool has_blas);
Form expert_operand_form(const kernels::MoE& experts, Format format, int rows,
                         const Hardware& hardware);

/// The most weight rows that cuBLAS takes in one call.
int blas_slab_rows(const Tiles& tiles);

struct Workspace {
  Workspace(const kernels::Program& program, const DeviceWeights& weights, const Hardware& hardware,
            Arena& arena);

  Floats floats(kernels::Buffer buffer) const {
    return {slots[buffer.slot].data + buffer.offset, slots[buffer.slot].stride};
  }

  std::vector<Floats> slots;
  std::vector<Floats> cos_sin;  ///< for each RoPE
  /// There are two, so that a matmul can read one while it fills the other for the next.
  std::array<std::byte*, 2> operands{};
  float* up_results = nullptr;  ///< where a gate and its up differ in format
  float* partial_values = nullptr;
  float* partial_statistics = nullptr;
  RankKey* maxima = nullptr;

  kernels::Assignment* assignments = nullptr;
  kernels::ExpertGroup* expert_groups = nullptr;
  float* expert_results = nullptr;

  std::byte* dequantised_weights = nullptr;
  float* blas_sums = nullptr;
  std::byte* blas_workspace = nullptr;
  std::size_t blas_workspace_bytes = 0;  ///< 0 if cuBLAS is never used
  int least_blas_rows = 0;               ///< in a batch that uses it

  int persistent_capacity = 0;
  PersistentTask* persistent_tasks = nullptr;
  TaskCounter* persistent_counters = nullptr;
};

}  // namespace carat::cuda
