// The ops that multiply matrices by an input: MatMul, GeGLU and LmHead.
#include <algorithm>
#include <utility>

#include "kernels/cpu/batch_thread.h"
#include "kernels/cpu/top_k.h"

namespace carat::kernels::cpu {
namespace {

static_assert(max_streamed_rows >= max_exact_rows);

/// Outputs [first, end) of some rows, which is what a thread takes of an op at a time.
struct Piece {
  Operands operands;
  int first_row;
  int rows;
  int first;
  int end;
};

/// One thread's part in the matmuls of an op.
///
/// The threads prepare the input together, in a phase of its own. For one row that wait would cost
/// more than the work, so each thread prepares a copy for itself.
class MatMulRunner {
 public:
  MatMulRunner(BatchThread& thread, const Op& op, const Input& input)
      : thread_(thread),
        input_(input),
        factors_(op),
        rows_(thread.batch.count(op.rows)),
        operands_(thread.kernels, factors_.all(), rows_,
                  rows_ == 1 ? thread.scratch.operands : thread.workspace.operands) {}

  /// Calls `work(piece)` for this thread's share of `outputs`, with the input prepared.
  template <class Work>
  void parallel_ranges(int outputs, const Work& work) {
    if (rows_ == 0) return;
    const bool few_rows = rows_ <= max_streamed_rows;
    if (rows_ > 1) {
      const int run = few_rows ? 1 : prepared_together;
      thread_.pool.parallel_for(divide_up(rows_, run), [&](int unit) {
        prepare(unit * run, std::min(run, rows_ - unit * run), true);
      });
    }

    const int run = few_rows ? weight_row_multiple : panel_rows;
    const int runs = divide_up(outputs, run);
    const int part_rows = rows_in_part(runs);
    // A remainder of a few rows joins the part before it.
    const int parts = std::max(1, divide_up(rows_ - max_streamed_rows, part_rows));
    bool prepared = false;
    thread_.pool.parallel_ranges(parts * runs, [&](int unit, int end_unit) {
      if (rows_ == 1 && (!std::exchange(prepared, true) || unit == 0)) prepare(0, 1, unit == 0);
      for (int count = 0; unit < end_unit; unit += count) {
        count = std::min(end_unit - unit, runs - unit % runs);
        const int first_row = unit / runs * part_rows;
        const int rows = unit / runs + 1 < parts ? part_rows : rows_ - first_row;
        const int first = unit % runs * run;
        work(Piece{operands_.row_range(first_row, rows), first_row, rows, first,
                   std::min(first + count * run, outputs)});
      }
    });
  }

  float* row(const Piece& piece, Buffer buffer, int index = 0) const {
    return thread_.workspace.row(buffer, piece.first_row + index);
  }

  /// Multiplies rows [first, end) of one of the op's matrices.
  void multiply(const Piece& piece, int index, int first, int end, float* output,
                std::size_t stride) const {
    piece.operands.multiply(index, factors_.matrices[index]->row_range(first, end - first), output,
                            stride, thread_.scratch.panel);
  }

  void multiply(const Piece& piece, int index, int first, int end, Buffer output) const {
    multiply(piece, index, first, end, row(piece, output) + first,
             thread_.workspace.stride(output));
  }

 private:
  /// A large batch is cut into parts, so that a part's input stays in the last-level cache and a
  /// narrow matrix has work for every thread. Each part unpacks the weights again, so none is very
  /// small.
  int rows_in_part(int runs) const {
    constexpr int units_for_each_thread = 8;
    constexpr int least_rows = 2 * band_multiple;
    constexpr int most_rows = 6 * band_multiple;
    const int parts = std::max(divide_up(units_for_each_thread * thread_.pool.threads(), runs),
                               divide_up(rows_, most_rows));
    return std::max(least_rows, divide_up(rows_, parts * band_multiple) * band_multiple);
  }

  /// Of the threads that prepare a row, exactly one writes its residual sum.
  void prepare(int first, int count, bool write_sum) const {
    const float* inputs[prepared_together];
    for (int i = 0; i < count; ++i)
      inputs[i] = normalise(first + i, write_sum, thread_.scratch.rows + i * input_.source.width);
    operands_.prepare(first, std::span(inputs).first(count));
  }

  const float* normalise(int row, bool write_sum, float* scratch) const {
    const Workspace& workspace = thread_.workspace;
    const int width = input_.source.width;

    const float* values = workspace.row(input_.source, row);
    if (const auto& residual = input_.residual) {
      float* sum = write_sum ? workspace.row(residual->sum, row) : scratch;
      thread_.normalise(workspace.row(residual->branch, row), residual->norm.data(), width,
                        scratch);
      thread_.kernels.add(scratch, 1, values, residual->scale, width, sum);
      values = sum;
    }
    if (!input_.norm.empty()) {
      thread_.normalise(values, input_.norm.data(), width, scratch);
      values = scratch;
    }
    return values;
  }

  BatchThread& thread_;
  const Input& input_;
  Factors factors_;
  int rows_;
  Operands operands_;
};

void multiply_whole(BatchThread& thread, const Op& op, const LmHead& head, bool caps) {
  MatMulRunner matmuls(thread, op, head.input);
  matmuls.parallel_ranges(head.matrix.rows, [&](const Piece& piece) {
    matmuls.multiply(piece, 0, piece.first, piece.end, head.output);
    for (int row = 0; caps && row < piece.rows; ++row) {
      thread.kernels.soft_cap(matmuls.row(piece, head.output, row) + piece.first, head.soft_cap,
                              piece.end - piece.first);
    }
  });
}

}  // namespace

void run(BatchThread& thread, const Op& op, const MatMul& matmul) {
  MatMulRunner matmuls(thread, op, matmul.input);
  matmuls.parallel_ranges(matmul.output.width, [&](const Piece& piece) {
    int index = 0;
    int start = 0;
    for (const Matrix& matrix : matmul.matrices) {
      const int from = std::max(piece.first - start, 0);
      const int to = std::min(piece.end - start, matrix.rows);
      if (from < to)
        matmuls.multiply(piece, index, from, to, matmul.output.columns(start, matrix.rows));
      start += matrix.rows;
      ++index;
    }
  });
}

void run(BatchThread& thread, const Op& op, const GeGLU& gate) {
  const Buffer* ready = std::get_if<Buffer>(&gate.factor);
  float* const second = thread.scratch.factors;
  MatMulRunner matmuls(thread, op, gate.input);
  matmuls.parallel_ranges(gate.gate.rows, [&](const Piece& piece) {
    // It takes as many outputs at a time as the scratch for the second matmul holds.
    const int most = thread.program.max_rows / piece.rows * panel_rows;
    for (int from = piece.first; from < piece.end; from += most) {
      const int count = std::min(most, piece.end - from);
      matmuls.multiply(piece, 0, from, from + count, gate.output);
      if (ready == nullptr) matmuls.multiply(piece, 1, from, from + count, second, count);
      for (int row = 0; row < piece.rows; ++row) {
        const float* factors =
            ready != nullptr ? matmuls.row(piece, *ready, row) + from : second + row * count;
        thread.kernels.geglu(matmuls.row(piece, gate.output, row) + from, factors, count);
      }
    }
  });
}

void run(BatchThread& thread, const Op& op, const LmHead& head) {
  const Workspace& workspace = thread.workspace;
  const int tokens = head.matrix.rows;
  const int candidates = std::min(thread.batch.candidates, tokens);
  if (head.clusters) {
    multiply_clusters(thread, head, *head.clusters);
  } else {
    multiply_whole(thread, op, head, candidates == 0 && head.soft_cap > 0);
  }
  if (candidates <= 0) return;
  thread.pool.parallel_for(thread.batch.num_outputs, [&](int row) {
    select_candidates(thread.kernels, std::span(workspace.row(head.output, row), tokens),
                      head.soft_cap,
                      std::span(workspace.candidates + row * max_candidates, candidates));
  });
}

}  // namespace carat::kernels::cpu
