#include "cuda/workspace.h"

#include <algorithm>
#include <limits>

#include "cuda/geometry.h"
#include "cuda/layout.h"

namespace carat::cuda {
namespace {

/// The sizes, in bytes, of the buffers that all matmuls share.
struct MatMulNeeds {
  std::size_t operand = 0;
  std::size_t up_results = 0;
  std::size_t dequantised_weights = 0;
  std::size_t blas_sums = 0;
  std::size_t assignments = 0;  ///< a count
  std::size_t expert_results = 0;
  int least_blas_rows = std::numeric_limits<int>::max();
};

void raise(std::size_t& need, std::size_t count, std::size_t each) {
  need = std::max(need, count * each);
}

void add_expert_needs(const kernels::MoE& experts, int rows, std::span<const Tiles> matrices,
                      const Hardware& hardware, MatMulNeeds& needs) {
  const int places = rows * experts.used;
  for (const Tiles& tiles : matrices) {
    const Form form = expert_operand_form(experts, tiles.format, rows, hardware);
    raise(needs.operand, places, operand_row_bytes(form, tiles.columns));
  }
  if (matrices.size() == 3) raise(needs.up_results, places, sizeof(float) * experts.up.first.rows);
  raise(needs.assignments, places, 1);
  raise(needs.expert_results, places, sizeof(float) * experts.output.width);
}

MatMulNeeds matmul_needs(const kernels::Program& program, const DeviceWeights& weights,
                         const Hardware& hardware) {
  MatMulNeeds needs;
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    const kernels::Op& op = program.ops[index];
    const int rows = program.capacity(op.rows);
    if (const auto* experts = std::get_if<kernels::MoE>(&op.kind)) {
      add_expert_needs(*experts, rows, weights.matrices(index), hardware, needs);
      continue;
    }
    for (const Tiles& tiles : weights.matrices(index)) {
      // A smaller batch takes int8, whose padding can outweigh bf16 in a narrow matrix.
      if (is_quantised(tiles.format))
        raise(needs.operand, rows, operand_row_bytes(hardware.q8_form(), tiles.columns));
      for (const bool has_blas : {false, true}) {
        const Form form = operand_form(tiles, rows, hardware, has_blas);
        if (form == Form::f32 && is_plain(*matmul_input(op))) continue;
        raise(needs.operand, rows, operand_row_bytes(form, tiles.columns));
        if (!uses_blas(op, tiles, rows, hardware)) continue;
        needs.least_blas_rows = std::min(needs.least_blas_rows, blas_rows(tiles.format, hardware));
        raise(needs.dequantised_weights, blas_slab_rows(tiles), 2 * tiles.columns);
        if (!std::holds_alternative<kernels::MatMul>(op.kind)) {
          raise(needs.blas_sums, rows, sizeof(float) * blas_slab_rows(tiles));
        }
      }
    }
    const auto* gate = std::get_if<kernels::GeGLU>(&op.kind);
    if (gate != nullptr && weights.matrices(index).size() == 2) {
      raise(needs.up_results, rows, sizeof(float) * gate->output.width);
    }
  }
  return needs;
}

}  // namespace

int attention_blocks(const Hardware& hardware) { return std::min(hardware.multiprocessors, 128); }

std::size_t partial_floats(const Hardware& hardware) {
  // Each block of split-K attention leaves up to eight heads.
  constexpr std::size_t block_floats = 8 * 512;
  return block_floats * kernels::max_exact_rows * attention_blocks(hardware);
}

int blas_rows(Format format, const Hardware& hardware) {
  constexpr int never = std::numeric_limits<int>::max();
  // F32 weights are there for their precision, and are rare in published files.
  if (!hardware.has_bf16 || format == Format::f32) return never;
  if (!is_quantised(format)) return 128;
  if (hardware.has_wgmma) return 3072;
  return hardware.has_fast_bf16 ? 640 : never;
}

bool uses_blas(const kernels::Op& op, const Tiles& weights, int rows, const Hardware& hardware) {
  // With few columns, cuBLAS saves less time than a separate GeGLU pass costs.
  const bool stays_with_wgmma = hardware.has_wgmma && is_quantised(weights.format) &&
                                weights.columns <= 2048 &&
                                std::holds_alternative<kernels::GeGLU>(op.kind);
  return rows >= blas_rows(weights.format, hardware) && !stays_with_wgmma;
}

Form operand_form(const Tiles& weights, int rows, const Hardware& hardware, bool has_blas) {
  if (has_blas && rows >= blas_rows(weights.format, hardware)) return Form::bf16;
  if (!is_quantised(weights.format)) return Form::f32;
  // Up to 32 rows the int8 matmul is faster, because wgmma always computes at least 64.
  const bool uses_wgmma =
      hardware.has_wgmma && rows > tiled_tokens / 2 &&
      matmul_work(weights, rows) >= hardware.least_wgmma_work * hardware.multiprocessors;
  return uses_wgmma ? Form::bf16 : hardware.q8_form();
}

Form expert_operand_form(const kernels::MoE& experts, Format format, int rows,
                         const Hardware& hardware) {
  if (expert_group_rows(experts, rows, hardware) == wgmma_tokens) return Form::bf16;
  return is_quantised(format) ? hardware.q8_form() : Form::f32;
}

int blas_slab_rows(const Tiles& tiles) {
  // Enough rows to fill an H100 several times over, in equal slabs of whole gate runs.
  constexpr int most = 8192;
  const int rows = tiles.strips * strip_rows;
  return std::min(rows, round_up(divide_up(rows, divide_up(rows, most)), 256));
}

Workspace::Workspace(const kernels::Program& program, const DeviceWeights& weights,
                     const Hardware& hardware, Arena& arena) {
  for (const kernels::Slot& slot : program.slots) {
    slots.push_back({arena.take<float>(program.slot_bytes(slot) / sizeof(float)), slot.width});
  }
  for (const kernels::Rope& rope : program.ropes) {
    const int width = 2 * static_cast<int>(rope.frequencies.size());
    cos_sin.push_back(
        {arena.take<float>(static_cast<std::size_t>(program.max_rows) * width), width});
  }

  const MatMulNeeds needs = matmul_needs(program, weights, hardware);
  for (std::byte*& operand : operands) operand = arena.take(needs.operand);
  up_results = arena.take<float>(needs.up_results / sizeof(float));
  dequantised_weights = arena.take(needs.dequantised_weights);
  if (needs.dequantised_weights > 0) {
    blas_workspace_bytes =
        hardware.family == Family::persistent ? 32 << 20 : 4 << 20;  // NVIDIA's advice
  }
  blas_workspace = arena.take(blas_workspace_bytes);

  least_blas_rows = needs.least_blas_rows;

  // Only one op at a time has partial results.
  constexpr int smallest_head = 256;
  partial_statistics = arena.take<float>(2 * partial_floats(hardware) / smallest_head);
  partial_values = arena.take<float>(std::max(
      partial_floats(hardware), std::max(needs.blas_sums, needs.expert_results) / sizeof(float)));
  blas_sums = expert_results = partial_values;
  assignments = arena.take<kernels::Assignment>(needs.assignments);
  expert_groups = arena.take<kernels::ExpertGroup>(needs.assignments);
  maxima = arena.take<RankKey>(program.max_outputs * block_threads);

  if (hardware.family == Family::persistent) {
    constexpr int most_tasks_of_an_op = 7;  // a MoE op whose gate and up differ in format
    persistent_capacity =
        static_cast<int>(most_tasks_of_an_op * program.ops.size() + program.ropes.size());
  }
  persistent_tasks = arena.take<PersistentTask>(persistent_capacity);
  persistent_counters = arena.take<TaskCounter>(persistent_capacity);
}

}  // namespace carat::cuda
