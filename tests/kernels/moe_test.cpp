#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"

namespace carat::kernels::test {
namespace {

constexpr int width = 256;
constexpr int expert_count = 32;

struct Formats {
  Format gate;
  Format up;
  Format down;
};

/// A program of one MoE op. A gate and an up of one format share a tensor, as in most files.
struct Mixture {
  Mixture(Random& random, const Formats& formats, int hidden, int used, int model_width = width) {
    const auto stack = [&](Format format, int rows, int columns, int stride) {
      const Matrix all = random.matrix(format, expert_count * stride, columns, 2);
      return ExpertMatrices{all.row_range(0, rows), stride};
    };
    const bool fused = formats.gate == formats.up;
    step = {.source = program.add_buffer(model_width),
            .norm = random.block_norm(model_width),
            .scores = program.add_buffer(expert_count),
            .score_scale = 0.5F,
            .used = used,
            .gate = stack(formats.gate, hidden, model_width, fused ? 2 * hidden : hidden),
            .up = stack(formats.up, hidden, model_width, hidden),
            .down = stack(formats.down, model_width, hidden, model_width),
            .scales = random.norm(expert_count),
            .output = program.add_buffer(model_width)};
    if (fused) step.up = {step.gate.first.row_range(hidden, hidden), 2 * hidden};
    program.ops.push_back({step});
  }

  Table run(Rig& rig, const Table& source, const Table& scores) const {
    rig.write(step.source, source);
    rig.write(step.scores, scores);
    rig.run(source.rows);
    return rig.read(step.output, source.rows);
  }

  Table expected(const Target& target, const Table& source, const Table& scores) const {
    const auto product = [&](const Table& input, const Matrix& matrix) {
      return reference::product(input, matrix,
                                target.expert_rounding
                                    ? target.expert_rounding(step, matrix.format, source.rows)
                                    : target.rounding(matrix.format, 1));
    };
    const Table input = reference::norm(source, step.norm, program.epsilon);
    std::vector<Table> results;
    results.reserve(expert_count);
    for (int e = 0; e < expert_count; ++e) {
      results.push_back(product(
          reference::gate(product(input, step.gate[e]), product(input, step.up[e])), step.down[e]));
    }
    Table output(source.rows, source.columns);
    for (int row = 0; row < source.rows; ++row) {
      std::vector<int> order(expert_count);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](int a, int b) { return scores(row, a) > scores(row, b); });
      order.resize(step.used);
      const auto weight = [&](int e) { return std::exp(scores(row, e) * step.score_scale); };
      double total = 0;
      for (const int e : order) total += weight(e);
      for (const int e : order) {
        for (int i = 0; i < source.columns; ++i)
          output(row, i) += weight(e) / total * step.scales[e] * results[e](row, i);
      }
    }
    return output;
  }

  Program program;
  MoE step;
};

/// Whole numbers, so that many are equal. One expert is in nearly every row's choice.
Table random_scores(Random& random, int rows) {
  Table scores = random.table(rows, expert_count, 3);
  for (double& score : scores.values) score = std::round(score);
  for (int row = 0; row < rows; ++row) scores(row, 5) += 7;
  return scores;
}

TEST_CASE("Experts match the reference", "[moe]") {
  using enum Format;
  const Target target = GENERATE(from_range(targets()));
  const Formats formats =
      GENERATE(Formats{q4_0, q4_0, q4_0}, Formats{f32, f32, f32}, Formats{q4_k, q6_k, bf16},
               Formats{f16, q8_0, q5_1}, Formats{iq3_s, iq3_s, mxfp4},
               Formats{mxfp4, iq3_xxs, tq2_0}, Formats{iq2_xxs, iq2_xs, iq2_s});
  Random random;
  const int hidden = std::max(96, format_info(formats.down).weights);
  const Mixture mixture(random, formats, hidden, formats.down == q4_0 ? 8 : 3);
  Rig rig(target, mixture.program);
  constexpr int most = 230;
  const Table source = random.exact_table(most, width);
  const Table scores = random_scores(random, most);
  const Table expected = mixture.expected(target, source, scores);
  mixture.run(rig, Table(most, width, not_a_number), Table(most, expert_count, not_a_number));

  for (const int rows : {most, 1, 5, 9, 40}) {
    CAPTURE(target.name, format_info(formats.gate).name, rows);
    const Table output = mixture.run(rig, source.row_range(0, rows), scores.row_range(0, rows));
    int inexact = 0;
    for (int row = 0; row < rows; ++row)
      inexact +=
          worst_row_error(output.row_range(row, 1), expected.row_range(row, 1)) > float_tolerance;
    // The gated values cannot be kept off rounding's ties, and one may fall a step the other way.
    CHECK(inexact <= (format_info(formats.down).quantised() ? 1 + rows / 20 : 0));
    CHECK(worst_row_error(output, expected.row_range(0, rows)) < 1.0 / 127);
  }
}

TEST_CASE("Experts match the reference when each has several groups of rows", "[moe]") {
  using enum Format;
  const Target target = GENERATE(from_range(targets()));
  const Formats formats = GENERATE(Formats{q4_0, q4_0, q4_0}, Formats{q4_k, q6_k, q5_1});
  Random random;
  const Mixture mixture(random, formats, 96, 12);
  Rig rig(target, mixture.program);
  constexpr int rows = 400;
  const Table source = random.exact_table(rows, width);
  const Table scores = random_scores(random, rows);
  mixture.run(rig, Table(rows, width, not_a_number), Table(rows, expert_count, not_a_number));
  CAPTURE(target.name, format_info(formats.gate).name);
  CHECK(worst_row_error(mixture.run(rig, source, scores),
                        mixture.expected(target, source, scores)) < 1.0 / 127);
}

TEST_CASE("Experts match the reference for wide rows", "[moe]") {
  const Target target = GENERATE(from_range(targets()));
  const int rows = GENERATE(1, 5, 40);
  // The CPU sums the experts' outputs 256 columns at a time, so this ends with a partial chunk.
  constexpr int columns = 2 * 256 + 64;
  Random random;
  const Mixture mixture(random, {Format::q4_0, Format::q4_0, Format::q4_0}, 96, 8, columns);
  Rig rig(target, mixture.program);
  const Table source = random.exact_table(rows, columns);
  const Table scores = random_scores(random, rows);
  CAPTURE(target.name, rows);
  CHECK(worst_row_error(mixture.run(rig, source, scores),
                        mixture.expected(target, source, scores)) < 1.0 / 127);
}

TEST_CASE("a few rows get from Experts the bits that they get one at a time", "[moe]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  const Mixture mixture(random, {Format::q4_0, Format::q4_0, Format::q4_0}, 704, 8);
  Rig rig(target, mixture.program);
  const Table source = random.table(max_exact_rows, width);
  const Table scores = random_scores(random, max_exact_rows);
  const Table together = mixture.run(rig, source, scores);
  for (int row = 0; row < max_exact_rows; ++row) {
    CAPTURE(target.name, row);
    CHECK(worst_row_error(mixture.run(rig, source.row_range(row, 1), scores.row_range(row, 1)),
                          together.row_range(row, 1)) == 0);
  }
}

TEST_CASE("a buffer may change between stages", "[stages]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  const Matrix gate = random.matrix(Format::q4_0, width, width);
  const Matrix down = random.matrix(Format::q4_0, 64, width);
  Program program;
  const Buffer input = program.add_buffer(width);
  const Buffer gated = program.add_buffer(width);
  const Buffer output = program.add_buffer(64);
  program.ops = {{GeGLU{{input}, gate, input, gated}, Rows::all, 0},
                 {MatMul{{gated}, {down}, output}, Rows::all, 1}};
  Rig rig(target, program);

  // A backend may replay what it has seen before, so each count comes several times.
  for (const int rows : {1, 1, 1, 20, 20, 20, 300, 1}) {
    CAPTURE(target.name, rows);
    const Rounding rounding = target.rounding(Format::q4_0, rows);
    const Table first = random.exact_table(rows, width);
    const Table second = random.exact_table(rows, width);
    const std::vector<Row> batch(rows);
    const PageTables no_pages;
    rig.write(input, first);
    rig.backend().run({batch, {&no_pages, 1}}, 0);
    CHECK(worst_row_error(rig.read(gated, rows),
                          reference::gate(reference::product(first, gate, rounding), first)) <
          float_tolerance);
    rig.write(gated, second);
    rig.backend().run({batch, {&no_pages, 1}}, 1);
    CHECK(worst_row_error(rig.read(output, rows), reference::product(second, down, rounding)) <
          float_tolerance);
  }
}

}  // namespace
}  // namespace carat::kernels::test
