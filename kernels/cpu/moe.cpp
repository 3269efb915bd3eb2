// MoE routing and the experts' matmuls. Each row is routed to a few experts, and the assignments
// are sorted by expert, so that an expert's weights are read once for all its rows.
#include <algorithm>
#include <bitset>
#include <numeric>
#include <optional>
#include <utility>

#include "kernels/cpu/batch_thread.h"

namespace carat::kernels::cpu {
namespace {

class MoEOp {
 public:
  MoEOp(BatchThread& thread, const Op& op, const MoE& experts)
      : thread_(thread),
        experts_(experts),
        scratch_(thread.workspace.experts),
        rows_(thread.batch.count(op.rows)),
        groups_(experts.max_groups(rows_, expert_group_rows)),
        width_(experts.source.width),
        hidden_width_(experts.down.first.columns) {}

  void run() {
    if (rows_ == 0) return;
    PoolThread& pool = thread_.pool;
    pool.parallel_for(rows_, [&](int row) { route(row); });
    pool.parallel_for(1, [&](int /*unit*/) { sort_into_groups(); });
    expand();
    contract();
    // The results lie in many cores' caches, so even one row is worth sharing out.
    const int runs = divide_up(width_, mixed_columns);
    pool.parallel_for(rows_ * runs,
                      [&](int unit) { mix(unit / runs, unit % runs * mixed_columns); });
  }

 private:
  static constexpr int mixed_columns = 256;

  std::span<Assignment> assignments(int first_row, int rows) const {
    return {scratch_.assignments + first_row * experts_.used,
            static_cast<std::size_t>(rows * experts_.used)};
  }

  void route(int row) const {
    const Workspace& workspace = thread_.workspace;
    thread_.normalise(workspace.row(experts_.source, row), experts_.norm.data(), width_,
                      scratch_.inputs + row * width_);

    const float* scores = workspace.row(experts_.scores, row);
    const std::span chosen = assignments(row, 1);
    std::bitset<max_experts> taken;
    float total = 0;
    for (Assignment& assignment : chosen) {
      int best = -1;
      for (int e = 0; e < experts_.count(); ++e) {
        if (!taken[e] && (best < 0 || scores[e] > scores[best] || std::isnan(scores[e]))) best = e;
      }
      taken[best] = true;
      assignment.expert = best;
      assignment.weight =
          std::exp((scores[best] - scores[chosen[0].expert]) * experts_.score_scale);
      total += assignment.weight;
    }
    for (Assignment& assignment : chosen)
      assignment.weight *= experts_.scales[assignment.expert] / total;
  }

  void sort_into_groups() const {
    const std::span all = assignments(0, rows_);
    std::array<int, max_experts + 1> starts{};
    for (const Assignment& assignment : all) ++starts[assignment.expert + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());

    ExpertGroup* group = scratch_.groups;
    for (int e = 0; e < experts_.count(); ++e) {
      for (int first = starts[e]; first < starts[e + 1]; first += expert_group_rows)
        *group++ = {e, first, std::min(expert_group_rows, starts[e + 1] - first)};
    }
    std::fill(group, scratch_.groups + groups_, ExpertGroup{});

    for (int i = 0; i < std::ssize(all); ++i) {
      all[i].place = starts[all[i].expert]++;
      scratch_.rows[all[i].place] = i / experts_.used;
    }
  }

  /// Shares out the outputs of every group's matrices, in pieces of at most `most` columns. Each
  /// thread prepares for itself the rows, `input(place)`, of the groups that it meets.
  template <class Input, class Work>
  void for_each_group(std::span<const Matrix* const> matrices, int most, const Input& input,
                      const Work& work) {
    const int outputs = matrices[0]->rows;
    const int run = rows_ <= max_streamed_rows ? weight_row_multiple : panel_rows;
    const int runs = divide_up(outputs, run);
    std::optional<Operands> operands;
    int prepared = -1;
    thread_.pool.parallel_ranges(groups_ * runs, [&](int unit, int end_unit) {
      for (int count = 0; unit < end_unit; unit += count) {
        const ExpertGroup group = scratch_.groups[unit / runs];
        count = std::min({end_unit - unit, runs - unit % runs, most / run});
        if (group.rows == 0) return;
        if (std::exchange(prepared, unit / runs) != unit / runs) {
          operands.emplace(thread_.kernels, matrices, group.rows, thread_.scratch.operands);
          const float* inputs[expert_group_rows];
          for (int i = 0; i < group.rows; ++i) inputs[i] = input(group.first + i);
          operands->prepare(0, std::span(inputs).first(group.rows));
        }
        const int first = unit % runs * run;
        work(group, *operands, first, std::min(count * run, outputs - first));
      }
    });
  }

  void expand() {
    const ThreadScratch& own = thread_.scratch;
    const int most = thread_.program.max_rows / std::min(rows_, expert_group_rows) * panel_rows;
    for_each_group(
        std::array{&experts_.gate.first, &experts_.up.first}, most,
        [&](int place) { return scratch_.inputs + scratch_.rows[place] * width_; },
        [&](const ExpertGroup& group, const Operands& operands, int first, int count) {
          float* hidden = scratch_.hidden + group.first * hidden_width_ + first;
          operands.multiply(0, experts_.gate[group.expert].row_range(first, count), hidden,
                            hidden_width_, own.panel);
          operands.multiply(1, experts_.up[group.expert].row_range(first, count), own.factors,
                            count, own.panel);
          for (int i = 0; i < group.rows; ++i)
            thread_.kernels.geglu(hidden + i * hidden_width_, own.factors + i * count, count);
        });
  }

  void contract() {
    for_each_group(
        std::array{&experts_.down.first}, width_ + panel_rows,
        [&](int place) { return scratch_.hidden + place * hidden_width_; },
        [&](const ExpertGroup& group, const Operands& operands, int first, int count) {
          operands.multiply(0, experts_.down[group.expert].row_range(first, count),
                            result(group.first) + first, width_, thread_.scratch.panel);
        });
  }

  float* result(int place) const {
    return scratch_.results + static_cast<std::size_t>(place) * width_;
  }

  void mix(int row, int first) const {
    const int count = std::min(mixed_columns, width_ - first);
    float* output = thread_.workspace.row(experts_.output, row) + first;
    std::fill_n(output, count, 0.0F);
    for (const Assignment& assignment : assignments(row, 1)) {
      thread_.kernels.add(result(assignment.place) + first, assignment.weight, output, 1, count,
                          output);
    }
  }

  BatchThread& thread_;
  const MoE& experts_;
  const ExpertScratch& scratch_;
  int rows_;
  int groups_;  ///< at most; threads must agree on a count before any has seen the routes
  int width_;
  int hidden_width_;
};

}  // namespace

void run(BatchThread& thread, const Op& op, const MoE& experts) {
  MoEOp(thread, op, experts).run();
}

}  // namespace carat::kernels::cpu
