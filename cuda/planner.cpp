#include "cuda/planner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/geometry.h"
#include "cuda/layout.h"
#include "cuda/steps.h"

namespace carat::cuda {
namespace {

using kernels::Buffer;
using kernels::Input;

bool same(Buffer a, Buffer b) {
  return a.slot == b.slot && a.offset == b.offset && a.width == b.width;
}

Finish plainly(const Destination& output) { return {Epilogue::none, 0, {}, output}; }

/// An operand in f32 is written as plain floats.
Destination destination(const Operand& operand, int width) {
  if (operand.form != Form::f32) return {{}, operand, width};
  return {{reinterpret_cast<float*>(operand.data), width}, {}, width};
}

class Planner : Resources {
 public:
  Planner(const Resources& resources, const Shape& shape) : Resources(resources), shape_(shape) {}

  Plan make(int stage) && {
    rows_ = shape_.rows;
    for (int i = 0; program.is_entry(stage) && i < std::ssize(program.ropes); ++i) {
      const std::vector<float>& frequencies = program.ropes[i].frequencies;
      add(CosSinTask{rows_, staging.rows(), weights.vector(frequencies),
                     static_cast<int>(frequencies.size()), workspace.turns[i]});
    }
    const std::span<const kernels::Op> steps = program.ops_of(stage);
    step_ = static_cast<int>(steps.data() - program.ops.data());
    for (end_step_ = step_ + static_cast<int>(steps.size()); step_ < end_step_; ++step_) {
      const kernels::Op& step = program.ops[step_];
      rows_ = shape_.count(step.rows);
      prepared_ = std::exchange(handed_on_, {});
      if (rows_ > 0 || std::holds_alternative<kernels::PagedAttention>(step.kind)) {
        std::visit([this](const auto& operation) { this->lower(operation); }, step.kind);
      }
    }
    return std::move(plan_);
  }

 private:
  void lower(const kernels::Gather& gather) {
    const int width = gather.table.columns;
    add(GatherTask{rows_ * divide_up(width, 4 * block_threads), staging.table_rows(step_),
                   static_cast<int>(gather.table.row_bytes()), gather.table.format, gather.scale,
                   floats(gather.output), width, gather.stand_in ? nullptr : staging.rows()});
  }

  void lower(const kernels::NormAdd& blend) {
    const int run = static_cast<int>(blend.norm.size());
    const int runs = rows_ * (blend.output.width / run);
    add(NormAddTask{run > longest_warp_run ? runs : divide_up(runs, block_warps),
                    floats(blend.source), floats(blend.branch), weights.vector(blend.source_norm),
                    weights.vector(blend.norm), blend.branch_scale, blend.scale, program.epsilon,
                    run, floats(blend.output), blend.output.width, rows_},
        blend_shared_bytes);
  }

  void lower(const kernels::MatMul& project) {
    int column = 0;
    for (const Tiles& tiles : weights.matrices(step_)) {
      const Buffer output = project.output.columns(column, tiles.strips * strip_rows);
      multiply(tiles, project.input, plainly({floats(output), {}, output.width}));
      column += output.width;
    }
  }

  void lower(const kernels::GeGLU& gate) {
    const std::span<const Tiles> matrices = weights.matrices(step_);
    Finish finish{Epilogue::gate_factor, 0, {}, {floats(gate.output), {}, gate.output.width}};
    if (const auto* factor = std::get_if<Buffer>(&gate.factor)) {
      finish.factor = floats(*factor);
    } else if (matrices.size() == 1) {
      finish.epilogue = Epilogue::gate_pair;
    } else {
      finish.factor = {workspace.up_products, gate.output.width};
      multiply(matrices[0], gate.input, plainly({finish.factor, {}, gate.output.width}));
    }
    multiply(matrices.back(), gate.input, finish, &gate.output);
  }

  /// Between routing and mixing, rows are in the order of their experts.
  void lower(const kernels::MoE& experts) {
    route(experts);
    const std::span<const Tiles> matrices = weights.matrices(step_);
    const auto form_for = [&](const Tiles& tiles) {
      return operand_form(tiles.format, rows_, hardware, false);
    };
    const auto input_for = [&](const Tiles& tiles) {
      return prepare({experts.source, {}, experts.norm}, form_for(tiles), experts.used);
    };
    const auto multiply = [&](const Tiles& tiles, const Operand& operand, const Finish& finish) {
      MatMulTask task = product(tiles, operand, finish);
      task.groups = workspace.expert_groups;
      spread_product(task, experts, hardware);
      add(task, shared_bytes(task));
    };

    const int width = experts.gate.first.rows;
    Finish finish{Epilogue::gate_pair, 0, {}, {}};
    if (matrices.size() == 3) {
      finish = {Epilogue::gate_factor, 0, {workspace.up_products, width}, {}};
      multiply(matrices[0], input_for(matrices[0]), plainly({finish.factor, {}, width}));
    }
    const Tiles& gate = matrices[matrices.size() - 2];
    const Operand input = input_for(gate);
    const Operand hidden = new_operand(form_for(matrices.back()), width);
    finish.output = destination(hidden, width);
    multiply(gate, input, finish);

    const Buffer output = experts.output;
    const Floats results{workspace.expert_results, output.width};
    multiply(matrices.back(), hidden, plainly({results, {}, output.width}));
    add(MixTask{rows_ * divide_up(output.width, 4 * block_threads), experts.used, output.width,
                workspace.assignments, results, floats(output)});
  }

  void route(const kernels::MoE& experts) {
    const int group_rows = expert_group_rows(experts, rows_, hardware);
    RouteTask task{.blocks = divide_up(rows_, block_warps),
                   .chooses = true,
                   .sorts = rows_ <= block_warps,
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
    if (task.sorts) return;
    task.blocks = 1;
    task.chooses = false;
    task.sorts = true;
    add(task, route_shared_bytes);
  }

  void lower(const kernels::LmHead& head) {
    // The cap keeps the order of logits, so candidates are capped once they are chosen.
    const bool selects = shape_.candidates > 0;
    multiply(weights.matrices(step_)[0], head.input,
             {selects ? Epilogue::none : Epilogue::soft_cap,
              head.soft_cap,
              {},
              {floats(head.output), {}, head.output.width},
              not_finite});
    if (selects) {
      add(PartialTopKTask{rows_ * leader_blocks, floats(head.output), head.output.width,
                          workspace.leaders},
          leaders_shared_bytes);
      add(SelectTask{rows_, floats(head.output), head.output.width, workspace.leaders,
                     std::min(shape_.candidates, head.output.width), head.soft_cap, candidates},
          select_shared_bytes);
    }
  }

  void lower(const kernels::PagedAttention& attend) {
    AttentionTask task{};
    task.cache = cache_view(attend);
    if (attend.store) {
      task.fresh = {floats(attend.store->keys), floats(attend.store->values),
                    weights.vector(attend.store->key_norm)};
    }
    if (attend.store && (rows_ != shape_.rows || rows_ > kernels::max_exact_rows)) {
      // Values are stored two bytes at a time, so the work is spread as thinly as it can be.
      const int heads = shape_.rows * task.cache.heads;
      const int block_heads = std::min(block_warps, divide_up(heads, hardware.multiprocessors));
      plan_.emplace_back(Kernel{StoreTask{divide_up(heads, block_heads), shape_.rows, block_heads,
                                          task.cache, std::exchange(task.fresh, {})},
                                0, is_brief(shape_.rows)});
    }
    if (rows_ == 0) return;

    task.rows = rows_;
    task.heads = attend.queries.width / task.cache.head_size;
    task.queries = floats(attend.queries);
    task.query_norm = weights.vector(attend.query_norm);
    task.partials = {workspace.partial_values, workspace.partial_statistics, 1, 1};
    task.output = {floats(attend.output), fuse_into_next(attend.output), attend.output.width};
    spread_attention(task, shape_.keys[task.cache.pool], shape_.in_runs, hardware);
    plan_.emplace_back(Kernel{task, shared_bytes(task, hardware), is_brief(rows_)});
    if (task.partials.splits > 1) {
      add(CombineTask{rows_ * task.heads, task.heads, task.cache, task.partials, task.output},
          combine_shared_bytes);
    }
  }

  MatMulTask product(const Tiles& tiles, const Operand& operand, const Finish& finish) const {
    MatMulTask task{};
    task.rows = rows_;
    task.weights = tiles;
    task.operand = operand;
    task.finish = finish;
    return task;
  }

  /// If the result is a buffer that the next step multiplies, `result` names it.
  void multiply(const Tiles& tiles, const Input& input, Finish finish,
                const Buffer* result = nullptr) {
    const Form form = operand_form(tiles.format, rows_, hardware, has_blas);
    MatMulTask task =
        product(tiles, {nullptr, operand_row_bytes(form, tiles.columns), form}, finish);

    spread_product(task, hardware);

    const bool fused = !is_plain(input) && should_fuse(task);
    if (fused) {
      task.input = source(input);
    } else {
      task.operand = prepare(input, form);
    }
    if (result != nullptr) task.finish.output.operand = fuse_into_next(*result);
    if (form == Form::bf16) return multiply_with_blas(tiles, task.operand, task.finish);

    spread_product(task, hardware);
    if (fused) task.feed = Feed::fused;
    add(task, shared_bytes(task));
  }

  void multiply_with_blas(const Tiles& tiles, const Operand& operand, const Finish& finish) {
    const int slab_strips = blas_slab_rows(tiles) / strip_rows;
    for (int first = 0; first < tiles.strips; first += slab_strips) {
      const Tiles slab{tiles.data + first * strip_bytes(tiles),
                       std::min(slab_strips, tiles.strips - first), tiles.columns, tiles.format};
      add(ExpandTask{divide_up(slab.strips * chunk_count(slab.columns), block_warps), slab,
                     workspace.expanded_weights});

      const int width = slab.strips * strip_rows;
      const Floats& output = finish.output.floats;
      const bool finishes = finish.epilogue != Epilogue::none;
      const Floats sums = finishes ? Floats{workspace.blas_sums, width}
                                   : Floats{output.data + first * strip_rows, output.stride};
      plan_.emplace_back(
          Gemm{workspace.expanded_weights, width, operand.data, rows_, slab.columns, sums});
      if (!finishes) continue;
      const int halving = finish.epilogue == Epilogue::gate_pair ? 2 : 1;
      add(FinishTask{divide_up(rows_ * (width / halving / 4), block_threads), sums,
                     first * strip_rows / halving, width / halving, rows_, finish});
    }
  }

  /// The input as an operand in global memory, with a copy for each of a row's experts if it has
  /// any.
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

  /// If the next step multiplies `result` as it is, an operand for this step to fill as it goes.
  Operand fuse_into_next(Buffer result) {
    if (step_ + 1 == end_step_) return {};
    const kernels::Op& next = program.ops[step_ + 1];
    const Input* input = product_input(next);
    if (input == nullptr || !is_plain(*input) || !same(input->source, result) ||
        next.rows != program.ops[step_].rows) {
      return {};
    }
    const Form form =
        operand_form(weights.matrices(step_ + 1)[0].format, rows_, hardware, has_blas);
    if (form != Form::f32) handed_on_ = new_operand(form, result.width);
    return handed_on_;
  }

  Operand new_operand(Form form, int width) {
    return {workspace.operands[operands_made_++ % 2], operand_row_bytes(form, width), form};
  }

  Source source(const Input& input) const {
    Source from{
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

  CacheView cache_view(const kernels::PagedAttention& attend) const {
    const kernels::Cache& cache = program.caches[attend.cache];
    return {.batch = staging.rows(),
            .pages = staging.pages(),
            .page_offset = program.page_offset(attend.cache),
            .page_shift = std::countr_zero(static_cast<unsigned>(program.page_tokens)),
            .pool = cache.pool,
            .window = program.pools[cache.pool].window,
            .heads = cache.heads,
            .head_size = cache.head_size,
            .turns = workspace.turns[attend.rope],
            .epsilon = program.epsilon};
  }

  static bool is_brief(int rows) { return rows <= kernels::max_exact_rows; }
  Floats floats(Buffer buffer) const { return workspace.floats(buffer); }
  void add(const Task& task, int shared = 0) {
    plan_.emplace_back(Kernel{task, shared, is_brief(rows_)});
  }

  const Shape& shape_;
  Plan plan_;
  int step_ = 0;
  int end_step_ = 0;
  int rows_ = 0;         ///< of the current step
  Operand prepared_{};   ///< the current step's input, if a task has already rounded it
  Operand handed_on_{};  ///< the next step's
  int operands_made_ = 0;
};

}  // namespace

Plan make_plan(const Resources& resources, const Shape& shape, int stage) {
  return Planner(resources, shape).make(stage);
}

}  // namespace carat::cuda
