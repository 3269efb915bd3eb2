// The steps that multiply matrices by an input: Project, Gate and Head.
#include <algorithm>

#include "kernels/cpu/candidates.h"
#include "kernels/cpu/worker.h"

namespace carat::kernels::cpu {
namespace {

static_assert(max_streamed_rows >= max_exact_rows);

/// Prepared rows may share cache lines in runs of this many, so one thread takes a whole run.
constexpr int prepared_together = 16;

/// One thread's part in the products of a step.
///
/// The threads prepare the input of a large batch together, in a phase of its own. For a few rows
/// that wait would cost more than the work, so each thread prepares a copy for itself.
class Products {
 public:
  Products(Worker& worker, const Step& step, const Input& input)
      : worker_(worker),
        input_(input),
        factors_(step),
        rows_(worker.batch.count(step.rows)),
        operands_(worker.kernels, factors_.all(), rows_,
                  few_rows() ? worker.scratch.operands : worker.workspace.operands) {}

  int rows() const { return rows_; }

  /// Calls `work(first, end)` for this thread's share of `outputs`, with the input prepared.
  template <class Work>
  void share(int outputs, const Work& work) {
    if (rows_ == 0) return;
    if (!few_rows()) {
      share_runs(rows_, prepared_together, [&](int first, int end) {
        for (int row = first; row < end; ++row) prepare(row, true);
      });
    }
    bool prepared = !few_rows();
    share_runs(outputs, few_rows() ? product_rows : panel_rows, [&](int first, int end) {
      for (int row = 0; !prepared && row < rows_; ++row) prepare(row, first == 0);
      prepared = true;
      work(first, end);
    });
  }

  /// Multiplies rows [first, end) of one of the step's matrices.
  void multiply(int index, int first, int end, float* output, std::size_t stride) const {
    operands_.multiply(index, factors_.matrices[index]->row_range(first, end - first), output,
                       stride, worker_.scratch.panel);
  }

  void multiply(int index, int first, int end, Buffer output) const {
    const Workspace& workspace = worker_.workspace;
    multiply(index, first, end, workspace.row(output, 0) + first, workspace.stride(output));
  }

 private:
  bool few_rows() const { return rows_ <= max_streamed_rows; }

  template <class Work>
  void share_runs(int count, int run, const Work& work) {
    worker_.team.share((count + run - 1) / run,
                       [&](int first, int end) { work(first * run, std::min(end * run, count)); });
  }

  /// Of the threads that prepare a row, exactly one writes its residual sum.
  void prepare(int row, bool write_sum) const {
    const Workspace& workspace = worker_.workspace;
    const int width = input_.source.width;
    float* scratch = worker_.scratch.row;
    const float* values = workspace.row(input_.source, row);
    if (const auto& residual = input_.residual) {
      float* sum = write_sum ? workspace.row(residual->sum, row) : scratch;
      worker_.normalise(workspace.row(residual->branch, row), residual->norm.data(), width,
                        scratch);
      worker_.kernels.add(scratch, 1, values, residual->scale, width, sum);
      values = sum;
    }
    if (!input_.norm.empty()) {
      worker_.normalise(values, input_.norm.data(), width, scratch);
      values = scratch;
    }
    operands_.prepare(row, values, width);
  }

  Worker& worker_;
  const Input& input_;
  Factors factors_;
  int rows_;
  Operands operands_;
};

}  // namespace

void run(Worker& worker, const Step& step, const Project& project) {
  Products products(worker, step, project.input);
  products.share(project.output.width, [&](int first, int end) {
    int index = 0;
    int start = 0;
    for (const Matrix& matrix : project.matrices) {
      const int from = std::max(first - start, 0);
      const int to = std::min(end - start, matrix.rows);
      if (from < to) products.multiply(index, from, to, project.output.columns(start, matrix.rows));
      start += matrix.rows;
      ++index;
    }
  });
}

void run(Worker& worker, const Step& step, const Gate& gate) {
  const Workspace& workspace = worker.workspace;
  const Buffer* ready = std::get_if<Buffer>(&gate.factor);
  Products products(worker, step, gate.input);
  products.share(gate.gate.rows, [&](int first, int end) {
    // As many outputs at a time as the scratch for the second product holds.
    const int piece = worker.program.max_rows / products.rows() * panel_rows;
    for (int from = first; from < end; from += piece) {
      const int count = std::min(piece, end - from);
      products.multiply(0, from, from + count, gate.output);
      if (ready == nullptr) products.multiply(1, from, from + count, worker.scratch.factors, count);
      for (int row = 0; row < products.rows(); ++row) {
        const float* factors = ready != nullptr ? workspace.row(*ready, row) + from
                                                : worker.scratch.factors + row * count;
        worker.kernels.gate(workspace.row(gate.output, row) + from, factors, count);
      }
    }
  });
}

void run(Worker& worker, const Step& step, const Head& head) {
  const Workspace& workspace = worker.workspace;
  const int tokens = head.matrix.rows;
  const int candidates = std::min(worker.batch.candidates, tokens);
  Products products(worker, step, head.input);
  products.share(tokens, [&](int first, int end) {
    products.multiply(0, first, end, head.output);
    if (candidates > 0 || head.soft_cap == 0) return;
    for (int row = 0; row < products.rows(); ++row)
      worker.kernels.soft_cap(workspace.row(head.output, row) + first, head.soft_cap, end - first);
  });
  if (candidates <= 0) return;
  worker.team.share_each(worker.batch.wanted, [&](int row) {
    select_candidates(worker.kernels, std::span(workspace.row(head.output, row), tokens),
                      head.soft_cap,
                      std::span(workspace.candidates + row * max_candidates, candidates));
  });
}

}  // namespace carat::kernels::cpu
