#include "cuda/planner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/geometry.h"
#include "cuda/layout.h"
#include "cuda/workspace.h"

namespace carat::cuda {
namespace {

using kernels::Buffer;
using kernels::Input;

bool same(Buffer a, Buffer b) {
  return a.slot == b.slot && a.offset == b.offset && a.width == b.width;
}

bool are_independent(const kernels::MatMul& a, const kernels::MatMul& b) {
  return !a.input.residual && !b.input.residual && a.output.slot != b.output.slot &&
         a.output.slot != b.input.source.slot && b.output.slot != a.input.source.slot;
}

Epilogue no_epilogue(const Destination& output) { return {EpilogueKind::none, 0, {}, output}; }

/// An operand in f32 is written as plain floats.
Destination destination(const Operand& operand, int width) {
  if (operand.form != Form::f32) return {{}, operand, width};
  return {{reinterpret_cast<float*>(operand.data), width}, {}, width};
}

/// Makes the task begin that many rows later.
void skip_rows(TiledMatMulTask& task, std::size_t rows) {
  for (Floats* floats : {&task.epilogue.factor, &task.epilogue.output.floats}) {
    if (floats->data != nullptr) floats->data += rows * floats->stride;
  }
  for (Operand* operand : {&task.operand, &task.epilogue.output.operand}) {
    if (operand->data != nullptr) operand->data += rows * operand->row_bytes;
  }
}

class Planner : Resources {
 public:
  Planner(const Resources& resources, const BatchShape& shape)
      : Resources(resources), shape_(shape) {}

  Plan make(int stage) && {
    rows_ = shape_.rows;
    for (int i = 0; program.is_entry(stage) && i < std::ssize(program.ropes); ++i) {
      const std::vector<float>& frequencies = program.ropes[i].frequencies;
      add(CosSinTask{rows_, staging.rows(), weights.vector(frequencies),
                     static_cast<int>(frequencies.size()), workspace.cos_sin[i]});
    }
    const std::span<const kernels::Op> ops = program.ops_of(stage);
    op_ = static_cast<int>(ops.data() - program.ops.data());
    for (end_op_ = op_ + static_cast<int>(ops.size()); op_ < end_op_; ++op_) {
      const kernels::Op& op = program.ops[op_];
      rows_ = shape_.count(op.rows);
      prepared_ = std::exchange(next_prepared_, {});
      if (rows_ > 0 || std::holds_alternative<kernels::PagedAttention>(op.kind)) {
        std::visit([this](const auto& kind) { this->lower(kind); }, op.kind);
      }
      plan_.op_ends.push_back(plan_.steps.size());
      overlap_with_previous_op();
    }
    return std::move(plan_);
  }

 private:
  /// Lets a matmul run beside the one before it if neither touches the other's result, as with a
  /// MoE router and the dense FFN's down projection. Each must be a single task.
  void overlap_with_previous_op() {
    const std::vector<std::size_t>& ends = plan_.op_ends;
    const std::size_t count = ends.size();
    if (count < 3 || ends[count - 1] != ends[count - 2] + 1 ||
        ends[count - 2] != ends[count - 3] + 1)
      return;
    const auto* previous = std::get_if<kernels::MatMul>(&program.ops[op_ - 1].kind);
    const auto* current = std::get_if<kernels::MatMul>(&program.ops[op_].kind);
    if (previous == nullptr || current == nullptr || !are_independent(*previous, *current)) return;
    // A third matmul might need the result of the first.
    std::get<Kernel>(plan_.steps.back()).runs_beside_previous =
        !std::get<Kernel>(plan_.steps.end()[-2]).runs_beside_previous;
  }

  void lower(const kernels::Gather& gather) {
    const int width = gather.table.columns;
    add(GatherTask{rows_ * divide_up(width, 4 * block_threads), staging.table_rows(op_),
                   static_cast<int>(gather.table.row_bytes()), gather.table.format, gather.scale,
                   floats(gather.output), width, gather.stand_in ? nullptr : staging.rows()});
  }

  void lower(const kernels::NormAdd& norm_add) {
    const int run = static_cast<int>(norm_add.norm.size());
    const int runs = rows_ * (norm_add.output.width / run);
    add(NormAddTask{run > longest_warp_run ? runs : divide_up(runs, block_warps),
                    floats(norm_add.source), floats(norm_add.branch),
                    weights.vector(norm_add.source_norm), weights.vector(norm_add.norm),
                    norm_add.branch_scale, norm_add.scale, program.epsilon, run,
                    floats(norm_add.output), norm_add.output.width, rows_},
        norm_add_shared_bytes);
  }

  void lower(const kernels::MatMul& matmul) {
    int column = 0;
    for (const Tiles& tiles : weights.matrices(op_)) {
      const Buffer output = matmul.output.columns(column, tiles.strips * strip_rows);
      multiply(tiles, matmul.input, no_epilogue({floats(output), {}, output.width}));
      column += output.width;
    }
  }

  void lower(const kernels::GeGLU& gate) {
    const std::span<const Tiles> matrices = weights.matrices(op_);
    Epilogue epilogue{
        EpilogueKind::gate_factor, 0, {}, {floats(gate.output), {}, gate.output.width}};
    if (const auto* factor = std::get_if<Buffer>(&gate.factor)) {
      epilogue.factor = floats(*factor);
    } else if (matrices.size() == 1) {
      epilogue.kind = EpilogueKind::gate_pair;
    } else {
      epilogue.factor = {workspace.up_results, gate.output.width};
      multiply(matrices[0], gate.input, no_epilogue({epilogue.factor, {}, gate.output.width}));
    }
    multiply(matrices.back(), gate.input, epilogue, &gate.output);
  }

  /// Between routing and the weighted sum, rows are sorted by expert.
  void lower(const kernels::MoE& experts) {
    route(experts);
    const std::span<const Tiles> matrices = weights.matrices(op_);
    const auto form_for = [&](const Tiles& tiles) {
      return expert_operand_form(experts, tiles.format, rows_, hardware);
    };
    // A single row has no places to be copied to, so the matmul prepares it while weights arrive.
    const Input input = {experts.source, {}, experts.norm};
    const auto input_for = [&](const Tiles& tiles) -> Operand {
      const Form form = form_for(tiles);
      if (rows_ == 1) return {nullptr, operand_row_bytes(form, tiles.columns), form};
      return prepare(input, form, experts.used);
    };
    const auto multiply = [&](const Tiles& tiles, const Operand& operand,
                              const Epilogue& epilogue) {
      fetch(tiles);
      const double work = matmul_work(tiles, rows_) * experts.used;
      if (expert_group_rows(experts, rows_, hardware) >= tiled_tokens) {
        TiledMatMulTask task = matmul_task<TiledMatMulTask>(tiles, operand, epilogue);
        task.groups = workspace.expert_groups;
        spread_matmul(task, experts);
        return add(task, shared_bytes(task), work);
      }
      MatMulTask task = matmul_task<MatMulTask>(tiles, operand, epilogue);
      task.groups = workspace.expert_groups;
      spread_matmul(task, experts, hardware);
      if (operand.data == nullptr) {
        task.input = source(input);
        task.feed = Feed::fused;
      }
      add(task, shared_bytes(task), work);
    };

    const int width = experts.gate.first.rows;
    Epilogue epilogue{EpilogueKind::gate_pair, 0, {}, {}};
    if (matrices.size() == 3) {
      epilogue = {EpilogueKind::gate_factor, 0, {workspace.up_results, width}, {}};
      multiply(matrices[0], input_for(matrices[0]), no_epilogue({epilogue.factor, {}, width}));
    }
    const Tiles& gate = matrices[matrices.size() - 2];
    const Operand gate_input = input_for(gate);
    const Operand hidden = new_operand(form_for(matrices.back()), width);
    epilogue.output = destination(hidden, width);
    multiply(gate, gate_input, epilogue);

    const Buffer output = experts.output;
    const Floats results{workspace.expert_results, output.width};
    multiply(matrices.back(), hidden, no_epilogue({results, {}, output.width}));
    add(MixTask{rows_ * divide_up(output.width, 4 * block_threads), experts.used, output.width,
                workspace.assignments, results, floats(output)});
  }

  void route(const kernels::MoE& experts) {
    const int group_rows = expert_group_rows(experts, rows_, hardware);
    RouteTask task{.blocks = divide_up(rows_, block_warps),
                   .chooses = true,
                   .sorts = rows_ > 1 && rows_ <= block_warps,
                   .rows = rows_,
                   .experts = experts.count(),
                   .used = experts.used,
                   .score_scale = experts.score_scale,
                   .scores = floats(experts.scores),
                   .scales = weights.vector(experts.scales),
                   .group_rows = group_rows,
                   .max_groups = experts.max_groups(rows_, group_rows),
                   .assignments = workspace.assignments,
                   .groups = workspace.expert_groups};
    add(task, route_shared_bytes);
    if (rows_ <= block_warps) return;
    task.blocks = 1;
    task.chooses = false;
    task.sorts = true;
    add(task, route_shared_bytes);
  }

  void lower(const kernels::LmHead& head) {
    // The soft cap keeps the order of logits, so the top k are capped after they are chosen.
    const bool selects = shape_.candidates > 0;
    multiply(weights.matrices(op_)[0], head.input,
             {selects ? EpilogueKind::none : EpilogueKind::soft_cap,
              head.soft_cap,
              {},
              {floats(head.output), {}, head.output.width},
              not_finite});
    if (selects) {
      add(PartialTopKTask{rows_ * partial_top_k_blocks, floats(head.output), head.output.width,
                          workspace.maxima},
          partial_top_k_shared_bytes);
      add(SelectTask{rows_, floats(head.output), head.output.width, workspace.maxima,
                     std::min(shape_.candidates, head.output.width), head.soft_cap, candidates},
          select_shared_bytes);
    }
  }

  void lower(const kernels::PagedAttention& attention) {
    AttentionTask task{};
    task.cache = cache_view(attention);
    if (attention.store) {
      task.fresh = {floats(attention.store->keys), floats(attention.store->values),
                    weights.vector(attention.store->key_norm)};
    }
    if (attention.store && (rows_ != shape_.rows || rows_ > kernels::max_exact_rows)) {
      // Values are stored two bytes at a time, so the work is spread as thinly as it can be.
      const int heads = shape_.rows * task.cache.heads;
      const int block_heads = std::min(block_warps, divide_up(heads, hardware.multiprocessors));
      plan_.steps.emplace_back(
          Kernel{StoreTask{divide_up(heads, block_heads), shape_.rows, block_heads, task.cache,
                           std::exchange(task.fresh, {})},
                 0, is_latency_bound(shape_.rows)});
    }
    if (rows_ == 0) return;

    task.rows = rows_;
    task.heads = attention.queries.width / task.cache.head_size;
    task.queries = floats(attention.queries);
    task.query_norm = weights.vector(attention.query_norm);
    task.partials = {workspace.partial_values, workspace.partial_statistics, 1, 1};
    task.output = result_to(attention.output);
    const int keys = shape_.keys[task.cache.pool];
    const double work = 4.0 * rows_ * attention.queries.width * keys;
    // Output rows come first in a batch, so they seldom follow their neighbours in a sequence. The
    // exception is a batch in which every row is an output.
    const int lone_rows = shape_.num_outputs < shape_.rows ? shape_.num_outputs : 0;
    if (const auto prefill =
            shape_.in_runs ? spread_prefill(task, keys, lone_rows, hardware) : std::nullopt) {
      add(*prefill, shared_bytes(*prefill), work);
      task.partials.splits = prefill->splits;
      task.partials.max_splits = 0;
    } else {
      spread_attention(task, keys, shape_.in_runs, hardware);
      add(task, shared_bytes(task, hardware), work);
      if (task.cache.format != Format::f16)
        std::get<Kernel>(plan_.steps.back()).latency_bound = false;
    }
    if (task.partials.splits > 1) {
      add(CombineTask{rows_ * task.heads, task.heads, task.cache, task.partials, task.output},
          combine_shared_bytes);
    }
  }

  /// A streamed op fetches each of its matrices just before it multiplies it.
  void fetch(const Tiles& tiles) {
    if (!program.ops[op_].streamed) return;
    const auto index = static_cast<int>(&tiles - weights.matrices(op_).data());
    plan_.steps.emplace_back(Fetch{weights.first_streamed(op_) + index});
  }

  template <class AnyMatMul>
  AnyMatMul matmul_task(const Tiles& tiles, const Operand& operand,
                        const Epilogue& epilogue) const {
    AnyMatMul task{};
    task.rows = rows_;
    task.weights = tiles;
    task.operand = operand;
    task.epilogue = epilogue;
    return task;
  }

  /// If the result is a buffer that the next op may multiply, `result` names it.
  void multiply(const Tiles& tiles, const Input& input, Epilogue epilogue,
                const Buffer* result = nullptr) {
    const Form form = operand_form(tiles, rows_, hardware, has_blas);
    MatMulTask task = matmul_task<MatMulTask>(
        tiles, {nullptr, operand_row_bytes(form, tiles.columns), form}, epilogue);

    spread_matmul(task, hardware);

    const bool fused = !is_plain(input) && should_fuse(task);
    if (fused) {
      task.input = source(input);
    } else {
      task.operand = prepare(input, form);
    }
    if (result != nullptr) task.epilogue.output = result_to(*result);
    fetch(tiles);
    if (has_blas && uses_blas(program.ops[op_], tiles, rows_, hardware))
      return multiply_with_blas(tiles, task.operand, task.epilogue);
    if (form == Form::bf16 || is_tiled(tiles, rows_, hardware))
      return multiply_tiled(tiles, task.operand, task.epilogue);

    spread_matmul(task, hardware);
    if (fused) task.feed = Feed::fused;
    add(task, shared_bytes(task), matmul_work(tiles, rows_));
  }

  void multiply_tiled(const Tiles& tiles, const Operand& operand, const Epilogue& epilogue) {
    TiledMatMulTask rest = matmul_task<TiledMatMulTask>(tiles, operand, epilogue);
    for (const int rows : divide_rows(rest, hardware)) {
      TiledMatMulTask task = rest;
      task.rows = rows;
      add_tiled(task);
      skip_rows(rest, rows);
    }
  }

  void add_tiled(TiledMatMulTask task) {
    spread_matmul(task, hardware);
    if (task.splits == 1)
      return add(task, shared_bytes(task), matmul_work(task.weights, task.rows));
    const int width = task.weights.strips * strip_rows;
    const Floats sums = {workspace.partial_values, width};
    const Epilogue epilogue = std::exchange(task.epilogue, no_epilogue({sums, {}, width}));
    add(task, shared_bytes(task));
    add_epilogue(sums, task.rows, 0, epilogue, task.splits);
  }

  /// `sums` are those of the weight rows from `first` on.
  void add_epilogue(Floats sums, int rows, int first, const Epilogue& epilogue, int splits = 1) {
    const int halving = epilogue.kind == EpilogueKind::gate_pair ? 2 : 1;
    const int width = sums.stride / halving;
    add(EpilogueTask{divide_up(rows * (width / 4), block_threads), sums, first / halving, width,
                     rows, epilogue, splits});
  }

  void multiply_with_blas(const Tiles& tiles, const Operand& operand, const Epilogue& epilogue) {
    const int slab_strips = blas_slab_rows(tiles) / strip_rows;
    for (int first = 0; first < tiles.strips; first += slab_strips) {
      const Tiles slab{tiles.data + first * strip_bytes(tiles),
                       std::min(slab_strips, tiles.strips - first), tiles.columns, tiles.format};
      add(DequantiseTask{divide_up(slab.strips * chunk_count(slab.columns), block_warps), slab,
                         workspace.dequantised_weights});

      const int width = slab.strips * strip_rows;
      const Floats& output = epilogue.output.floats;
      const bool has_epilogue = epilogue.kind != EpilogueKind::none;
      const Floats sums = has_epilogue ? Floats{workspace.blas_sums, width}
                                       : Floats{output.data + first * strip_rows, output.stride};
      plan_.steps.emplace_back(
          Gemm{workspace.dequantised_weights, width, operand.data, rows_, slab.columns, sums});
      if (has_epilogue) add_epilogue(sums, rows_, first * strip_rows, epilogue);
    }
  }

  /// Returns the input as an operand in global memory. In a MoE op, each row is copied once for
  /// each of its experts.
  Operand prepare(const Input& input, Form form, int experts = 0) {
    if (prepared_.form == form) return prepared_;
    if (form == Form::f32 && is_plain(input)) {
      const Floats from = floats(input.source);
      return {reinterpret_cast<std::byte*>(from.data), 4 * from.stride, form};
    }
    const int width = input.source.width;
    prepared_ = new_operand(form, width);
    const int per_block =
        std::clamp(2 * round_rows(width), 1, divide_up(rows_, hardware.multiprocessors));
    add(PrepareTask{divide_up(rows_, per_block), source(input), rows_, per_block,
                    destination(prepared_, width), experts > 0 ? workspace.assignments : nullptr,
                    experts},
        prepare_shared_bytes);
    return prepared_;
  }

  /// Returns where this op writes `result`. If the next op multiplies it as it is, that includes
  /// the next op's operand, and the floats are left out if nothing else needs them.
  Destination result_to(Buffer result) {
    const Destination plain = {floats(result), {}, result.width};
    if (op_ + 1 == end_op_) return plain;
    const kernels::Op& next = program.ops[op_ + 1];
    const Input* input = matmul_input(next);
    if (input == nullptr || !is_plain(*input) || !same(input->source, result) ||
        next.rows != program.ops[op_].rows) {
      return plain;
    }
    const std::span<const Tiles> matrices = weights.matrices(op_ + 1);
    const Form form = operand_form(matrices[0], rows_, hardware, has_blas);
    if (form == Form::f32) return plain;
    next_prepared_ = new_operand(form, result.width);
    const bool needs_floats = !program.ops[op_].feeds_next_only || matrices.size() > 1;
    return {needs_floats ? plain.floats : Floats{}, next_prepared_, result.width};
  }

  Operand new_operand(Form form, int width) {
    return {workspace.operands[operands_made_++ % 2], operand_row_bytes(form, width), form};
  }

  DeviceInput source(const Input& input) const {
    DeviceInput from{
        floats(input.source), {}, {}, nullptr, weights.vector(input.norm), 1, program.epsilon,
        input.source.width};
    if (input.residual) {
      from.branch = floats(input.residual->branch);
      from.sum = floats(input.residual->sum);
      from.branch_norm = weights.vector(input.residual->norm);
      from.scale = input.residual->scale;
    }
    return from;
  }

  CacheView cache_view(const kernels::PagedAttention& attention) const {
    const kernels::Cache& cache = program.caches[attention.cache];
    return {.batch = staging.rows(),
            .pages = staging.pages(),
            .page_offset = program.page_offset(attention.cache),
            .page_shift = std::countr_zero(static_cast<unsigned>(program.page_tokens)),
            .pool = cache.pool,
            .window = program.pools[cache.pool].window,
            .heads = cache.heads,
            .head_size = cache.head_size,
            .cos_sin = workspace.cos_sin[attention.rope],
            .epsilon = program.epsilon,
            .format = cache.format,
            .token_bytes = static_cast<std::uint16_t>(cache.token_bytes())};
  }

  static bool is_latency_bound(int rows) { return rows <= kernels::max_exact_rows; }
  Floats floats(Buffer buffer) const { return workspace.floats(buffer); }
  /// `work` is the number of arithmetic operations, for a task that may take long.
  void add(const Task& task, int shared = 0, double work = 0) {
    plan_.steps.emplace_back(
        Kernel{task, shared, is_latency_bound(rows_), count_launches(work, hardware)});
  }

  const BatchShape& shape_;
  Plan plan_;
  int op_ = 0;
  int end_op_ = 0;
  int rows_ = 0;             ///< of the current op
  Operand prepared_{};       ///< the current op's input, if a task has already quantised it
  Operand next_prepared_{};  ///< the same for the next op
  int operands_made_ = 0;
};

}  // namespace

Plan make_plan(const Resources& resources, const BatchShape& shape, int stage) {
  return Planner(resources, shape).make(stage);
}

}  // namespace carat::cuda
