// The ops at either end of a model: Gather, NormAdd and LmHead.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"

namespace carat::kernels::test {
namespace {

TEST_CASE("Gather scales the rows of its tokens", "[gather]") {
  const Target target = GENERATE(from_range(targets()));
  const Format format = GENERATE(from_range(all_formats));
  const int columns = format_info(format).weights == 256 ? 768 : 736;
  Random random;
  const Matrix table = random.matrix(format, 64, columns);
  const Table entries = reference::dequantise(table);
  Program program;
  const Buffer output = program.add_buffer(columns + 32).columns(32, columns);
  program.ops.push_back({Gather{table, 39.25F, output}});
  Rig rig(target, program);

  for (const int rows : {1, 2, 9, 130}) {
    std::vector<int> tokens;
    Table expected(0, columns);
    for (int row = 0; row < rows; ++row) {
      tokens.push_back((row * 37 + 63) % 64);
      expected.append(entries.row_range(tokens.back(), 1));
    }
    rig.run(rows, 0, 0, tokens);
    CAPTURE(target.name, format_info(format).name, rows);
    CHECK(worst_row_error(rig.read(output, rows),
                          reference::combine(expected, 39.25, expected, 0)) < 1e-6);
  }
}

TEST_CASE("every finite f16 is widened exactly", "[gather]") {
  const Target target = GENERATE(from_range(targets()));
  std::vector<Half> halves;
  for (int bits = 0; bits < 0x10000; ++bits) {
    if ((bits & 0x7c00) != 0x7c00) halves.push_back(bits);
  }
  const Matrix table{Format::f16, 64, 992, std::as_bytes(std::span(halves)).data()};
  Program program;
  const Buffer output = program.add_buffer(table.columns);
  program.ops.push_back({Gather{table, 1, output}});
  Rig rig(target, program);
  std::vector<int> tokens(table.rows);
  std::iota(tokens.begin(), tokens.end(), 0);
  rig.run(table.rows, 0, 0, tokens);
  CAPTURE(target.name);
  CHECK(worst_row_error(rig.read(output, table.rows), reference::dequantise(table)) == 0);
}

TEST_CASE("NormAdd normalises each run of columns on its own", "[norm_add]") {
  const Target target = GENERATE(from_range(targets()));
  const int run = GENERATE(32, 256);
  // The smaller branch is below epsilon once scaled, so the order of scale and norm shows.
  const double size = GENERATE(0.02, 1e4);
  const bool both = GENERATE(false, true);
  const int width = 5 * run;
  Random random;
  Program program;
  const NormAdd norm_add{.source = program.add_buffer(width),
                         .source_norm = both ? random.norm(run, 2) : Vector(),
                         .branch = program.add_buffer(width),
                         .branch_scale = 0.03125F,
                         .norm = random.norm(run, 3),
                         .scale = 0.75F,
                         .output = program.add_buffer(width)};
  program.ops.push_back({norm_add});
  Rig rig(target, program);

  for (const int rows : {1, 9, 130}) {
    const Table source = random.table(rows, width);
    const Table branch = random.table(rows, width, size);
    rig.write(norm_add.source, source);
    rig.write(norm_add.branch, branch);
    rig.run(rows);
    const Table normalised = reference::norm(reference::combine(branch, 0.03125, branch, 0),
                                             norm_add.norm, program.epsilon);
    const Table added =
        both ? reference::norm(source, norm_add.source_norm, program.epsilon) : source;
    CAPTURE(target.name, run, size, both, rows);
    CHECK(worst_row_error(rig.read(norm_add.output, rows),
                          reference::combine(normalised, 0.75, added, 0.75)) < float_tolerance);
  }
}

/// A program of one Head.
struct Logits {
  Logits(const Matrix& matrix, float soft_cap)
      : input(program.add_buffer(matrix.columns)),
        output(program.add_buffer(matrix.rows, Rows::outputs)) {
    program.ops.push_back({LmHead{{input}, matrix, soft_cap, output}, Rows::outputs});
  }

  Program program;
  Buffer input;
  Buffer output;
};

std::vector<int> tokens_of(std::span<const TokenLogit> candidates) {
  std::vector<int> tokens;
  for (const TokenLogit& candidate : candidates) tokens.push_back(candidate.token);
  return tokens;
}

TEST_CASE("Head caps its logits", "[head]") {
  const Target target = GENERATE(from_range(targets()));
  const float cap = GENERATE(0.0F, 30.0F);
  const double gain = GENERATE(0.01, 20.0, 3000.0);
  Random random;
  const Matrix matrix = random.matrix(Format::q6_k, 1056, 256, gain);
  const Logits head(matrix, cap);
  Rig rig(target, head.program);
  const Table input = random.exact_table(70, 256);
  rig.write(head.input, input);
  for (const int num_outputs : {1, 5, 64}) {
    CAPTURE(target.name, cap, gain, num_outputs);
    rig.run(70, num_outputs);
    const Table products = reference::product(input.row_range(0, num_outputs), matrix,
                                              target.rounding(matrix.format, num_outputs));
    CHECK(worst_row_error(rig.read(head.output, num_outputs), reference::soft_cap(products, cap)) <
          float_tolerance);
  }
}

TEST_CASE("candidates are the best logits, the lower token first among equals", "[head]") {
  const Target target = GENERATE(from_range(targets()));
  const int vocabulary = GENERATE(288, 20000);
  const int num_outputs = GENERATE(1, 3, 20);
  // Row r's logits are column r of the matrix: eighths, exact in any rounding, with many ties.
  Random random;
  Table weights(vocabulary, 32);
  for (double& value : weights.values)
    value = static_cast<double>(random.engine()() % 255) / 8 - 16;
  Table input(num_outputs, 32);
  for (int row = 0; row < num_outputs; ++row) input(row, row) = 1;
  const Logits head(random.matrix(weights), 30);
  Rig rig(target, head.program);
  rig.write(head.input, input);

  for (const int count : {1, 40, max_candidates}) {
    rig.run(num_outputs, num_outputs, count);
    for (int row = 0; row < num_outputs; ++row) {
      CAPTURE(target.name, vocabulary, num_outputs, count, row);
      std::vector<int> expected(vocabulary);
      std::iota(expected.begin(), expected.end(), 0);
      std::stable_sort(expected.begin(), expected.end(),
                       [&](int a, int b) { return weights(a, row) > weights(b, row); });
      expected.resize(count);
      const auto found = rig.backend().candidates(row);
      REQUIRE(tokens_of(found) == expected);
      CHECK(std::ranges::all_of(found, [&](const TokenLogit& candidate) {
        return std::abs(candidate.logit - 30 * std::tanh(weights(candidate.token, row) / 30)) <
               30 * float_tolerance;
      }));
    }
  }
}

TEST_CASE("a NaN is the first candidate", "[head]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  Table weights(4096, 32);
  for (int token = 0; token < 4096; ++token) weights(token, 0) = -1;
  weights(1, 0) = not_a_number;
  weights(4000, 0) = -not_a_number;
  weights(2500, 0) = 5;
  const Logits head(random.matrix(weights), 30);
  Rig rig(target, head.program);
  rig.write(head.input, Table(1, 32, 1));
  rig.run(1, 1, 5);
  CAPTURE(target.name);
  CHECK(tokens_of(rig.backend().candidates(0)) == std::vector{1, 4000, 2500, 0, 2});
  CHECK(std::isnan(rig.backend().candidates(0)[0].logit));
}

}  // namespace
}  // namespace carat::kernels::test
