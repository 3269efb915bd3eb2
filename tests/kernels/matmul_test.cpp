#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"

namespace carat::kernels::test {
namespace {

/// Either side of every count at which a backend changes its path or its tiles.
const std::vector<int> row_counts = {300, 130, 65, 64, 33, 32, 17, 16, 9, 8, 7, 6, 5, 4, 3, 2, 1};
/// Enough rows for cuBLAS on an A100, and for a second band of the tiled matmul's blocks.
constexpr int long_batch = 650;

/// A program of one MatMul.
struct MatMulRig {
  explicit MatMulRig(const std::vector<Matrix>& matrices) {
    int width = 0;
    for (const Matrix& matrix : matrices) width += matrix.rows;
    input = program.add_buffer(matrices[0].columns);
    output = program.add_buffer(width);
    program.ops.push_back({MatMul{{input}, matrices, output}});
  }

  Table run(Rig& rig, const Table& values) const {
    rig.write(input, values);
    rig.run(values.rows);
    return rig.read(output, values.rows);
  }

  Program program;
  Buffer input;
  Buffer output;
};

Table expected_matmul(const Target& target, const Table& input, const Matrix& matrix) {
  return reference::product(input, matrix, target.rounding(matrix.format, input.rows));
}

void check_matmuls(const Target& target, const Matrix& matrix, const std::vector<int>& counts,
                   Random& random) {
  MatMulRig matmul({matrix});
  matmul.program.max_rows = std::max(matmul.program.max_rows, counts.front());
  Rig rig(target, matmul.program);
  // Whatever scratch the backend has is left full of NaN.
  matmul.run(rig, Table(counts.front(), matrix.columns, not_a_number));
  const Table inputs = random.exact_table(counts.front(), matrix.columns);
  std::map<Rounding, Table> expected;
  for (const int rows : counts) {
    CAPTURE(target.name, format_info(matrix.format).name, matrix.rows, matrix.columns, rows);
    const Rounding rounding = target.rounding(matrix.format, rows);
    if (!expected.contains(rounding))
      expected.emplace(rounding, reference::product(inputs, matrix, rounding));
    // The last rows, so that no result is left over from the run before.
    const int first = inputs.rows - rows;
    CHECK(worst_row_error(matmul.run(rig, inputs.row_range(first, rows)),
                          expected.at(rounding).row_range(first, rows)) < float_tolerance);
  }
}

TEST_CASE("matmuls match the reference for every format and row count", "[matmul][emulated]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  for (const Format format : all_formats) {
    for (const int columns : {32, 96, 256, 704, 1536}) {
      if (columns % format_info(format).weights == 0)
        check_matmuls(target, random.matrix(format, 96, columns), row_counts, random);
    }
  }
}

TEST_CASE("matmuls match the reference for wide and for tall matrices", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  for (const Format format : all_formats) {
    for (const int columns : {2112, 3840, 21504}) {
      if (columns % format_info(format).weights == 0)
        check_matmuls(target, random.matrix(format, 32, columns), {67, 40, 9, 8, 1}, random);
    }
    check_matmuls(target, random.matrix(format, 2112, 256), {67, 40, 9, 3, 1}, random);
    check_matmuls(target, random.matrix(format, 160, 256), {long_batch}, random);
  }
}

TEST_CASE("inputs are rounded to nearest, ties to even", "[matmul][emulated]") {
  const Target target = GENERATE(from_range(targets()));
  const int rows = GENERATE(1, 130);
  Random random;
  Table input(rows, 256);
  for (std::size_t i = 0; i < input.values.size(); ++i)
    input.values[i] = i % 32 == 5 ? 127 : static_cast<double>(random.engine()() % 801) / 4 - 100;
  for (int i = 64; i < 96; ++i) input(0, i) = 0;
  for (const Format format : all_formats) {
    CAPTURE(target.name, rows, format_info(format).name);
    const Matrix matrix = random.matrix(format, 32, 256);
    const MatMulRig matmul({matrix});
    Rig rig(target, matmul.program);
    CHECK(worst_row_error(matmul.run(rig, input), expected_matmul(target, input, matrix)) <
          float_tolerance);
  }
}

TEST_CASE("the largest integers do not overflow a sum", "[matmul][emulated]") {
  const Target target = GENERATE(from_range(targets()));
  const int rows = GENERATE(2, 130);
  Table input(rows, 256, 127);
  for (int i = 0; i < 256; ++i) input(1, i) = -127;
  for (const Format format : all_formats) {
    if (!format_info(format).quantised()) continue;
    // Each row repeats one byte, so the extreme integers are among them.
    Matrix matrix{format, 256, 256};
    std::vector<std::byte> bytes(matrix.bytes());
    for (std::size_t i = 0; i < bytes.size(); ++i)
      bytes[i] = static_cast<std::byte>(i / matrix.row_bytes());
    for (std::size_t i = 0; i < bytes.size(); i += format_info(format).block_bytes)
      set_scale(format, &bytes[i], 1);
    matrix.data = bytes.data();
    CAPTURE(target.name, rows, format_info(format).name);
    const MatMulRig matmul({matrix});
    Rig rig(target, matmul.program);
    CHECK(worst_row_error(matmul.run(rig, input), expected_matmul(target, input, matrix)) <
          float_tolerance);
  }
}

TEST_CASE("a NaN or an infinity reaches its own row's output and no other", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  const int rows = GENERATE(3, 130);
  Random random;
  Table input = random.exact_table(rows, 256);
  input(0, 77) = not_a_number;
  input(2, 200) = std::numeric_limits<double>::infinity();
  for (const Format format : all_formats) {
    CAPTURE(target.name, rows, format_info(format).name);
    const MatMulRig matmul({random.matrix(format, 32, 256)});
    Rig rig(target, matmul.program);
    const Table output = matmul.run(rig, input);
    CHECK(!std::isfinite(output(0, 0)));
    CHECK(std::isfinite(output(1, 0)));
    CHECK(!std::isfinite(output(2, 0)));
  }
}

TEST_CASE("one MatMul mixes formats", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  using Formats = std::array<Format, 3>;
  const Formats formats = GENERATE(Formats{Format::q4_0, Format::q4_0, Format::q6_k},
                                   Formats{Format::q8_0, Format::f16, Format::q8_0},
                                   Formats{Format::bf16, Format::q6_k, Format::f32});
  Random random;
  const std::vector matrices = {random.matrix(formats[0], 160, 512),
                                random.matrix(formats[1], 32, 512),
                                random.matrix(formats[2], 96, 512)};
  const MatMulRig matmul(matrices);
  Rig rig(target, matmul.program);
  for (const int rows : {1, 5, 17, 130}) {
    const Table input = random.exact_table(rows, 512);
    const Table output = matmul.run(rig, input);
    int first = 0;
    for (const Matrix& matrix : matrices) {
      CAPTURE(target.name, rows, first, format_info(matrix.format).name);
      CHECK(worst_row_error(output.column_range(first, matrix.rows),
                            expected_matmul(target, input, matrix)) < float_tolerance);
      first += matrix.rows;
    }
  }
}

TEST_CASE("a sensitive MatMul keeps its input unrounded where the weights are copied", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  // More rows than a GPU uploads at once.
  const std::vector matrices = {random.matrix(Format::q4_0, 4096, 512),
                                random.matrix(Format::q5_k, 32, 512)};
  MatMulRig matmul(matrices);
  std::get<MatMul>(matmul.program.ops[0].kind).sensitive = true;
  Rig rig(target, matmul.program);
  for (const int rows : {1, 17}) {
    const Table input =
        target.widens_sensitive ? random.table(rows, 512) : random.exact_table(rows, 512);
    const Table output = matmul.run(rig, input);
    int first = 0;
    for (const Matrix& matrix : matrices) {
      CAPTURE(target.name, rows, first);
      const Table got = output.column_range(first, matrix.rows);
      if (target.widens_sensitive) {
        CHECK(worst_row_error(got, reference::product(input, matrix, Rounding::none)) < 0x1p-11);
      } else {
        CHECK(worst_row_error(got, expected_matmul(target, input, matrix)) < float_tolerance);
      }
      first += matrix.rows;
    }
  }
}

TEST_CASE("a residual and a norm come before the matmul", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  const bool normalised = GENERATE(false, true);
  // The second is a residual stream near 1e4 with norm weights near 1e3.
  const double size = GENERATE(1.0, 8192.0);
  constexpr int width = 1536;
  constexpr float scale = 0.3F;
  Random random;
  const Matrix matrix = random.matrix(Format::q4_0, 64, width);
  const Vector branch_norm = random.norm(width, size / 8);
  // Every row has this one's length, up to a power of two, and the weights undo the division by it.
  // The norm then leaves values where no rounding moves them.
  const Table pattern = random.exact_table(1, width);
  const double squares =
      std::inner_product(pattern.values.begin(), pattern.values.end(), pattern.values.begin(), 0.0);
  std::vector<float> weights(width);
  for (int i = 0; i < width; ++i)
    weights[i] = std::ldexp(std::sqrt(squares / width) * size, -3 - i / 32 % 3) * (i % 3 ? 1 : -1);
  const Vector norm = normalised ? Vector(weights) : Vector();

  // Every buffer is a part of a wider slot.
  Program program;
  program.max_rows = long_batch;
  const Buffer source = program.add_buffer(width + 64).columns(32, width);
  const Buffer branch = program.add_buffer(width + 32).columns(32, width);
  const Buffer sum = program.add_buffer(width + 96).columns(64, width);
  const Buffer output = program.add_buffer(128).columns(32, 64);
  program.ops.push_back(
      {MatMul{{source, Residual{branch, branch_norm, scale, sum}, norm}, {matrix}, output}});
  Rig rig(target, program);

  for (const int rows : {1, 4, 9, 130, long_batch}) {
    CAPTURE(target.name, normalised, size, rows);
    // The source is chosen so that the sum lands where rounding leaves it.
    Table exact(rows, width);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < width; ++i)
        exact(row, i) = std::ldexp(pattern(0, (i + 32 * row) % width), row % 3);
    }
    const Table expected_sum = reference::combine(exact, size, exact, 0);
    const Table branch_values = random.table(rows, width, 40);
    const Table added = reference::norm(branch_values, branch_norm, program.epsilon);
    rig.write(source, reference::combine(expected_sum, 1.0 / scale, added, -1));
    rig.write(branch, branch_values);
    rig.run(rows);

    const Table input =
        normalised ? reference::norm(expected_sum, norm, program.epsilon) : expected_sum;
    CHECK(worst_row_error(rig.read(sum, rows), expected_sum) < float_tolerance);
    CHECK(worst_row_error(rig.read(output, rows), expected_matmul(target, input, matrix)) <
          float_tolerance);
  }
}

TEST_CASE("a norm adds epsilon to the mean square", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  const int rows = GENERATE(1, 130);
  Random random;
  const Matrix matrix = random.matrix(Format::q8_0, 32, 256);
  const Vector norm = random.block_norm(256);
  MatMulRig matmul({matrix});
  std::get<MatMul>(matmul.program.ops[0].kind).input.norm = norm;
  matmul.program.epsilon = 3;
  Rig rig(target, matmul.program);
  const Table input = random.exact_table(rows, 256);
  CAPTURE(target.name, rows);
  CHECK(worst_row_error(matmul.run(rig, input),
                        expected_matmul(target, reference::norm(input, norm, 3), matrix)) <
        float_tolerance);
}

TEST_CASE("a GeGLU multiplies by a second matmul or by ready values", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  const bool ready = GENERATE(false, true);
  // With the larger gain, gate products pass 65,504 and the cube in GELU passes 1e9.
  const double gain = GENERATE(2.0, 2000.0);
  using Formats = std::array<Format, 2>;
  const Formats formats =
      GENERATE(Formats{Format::q4_0, Format::q4_0}, Formats{Format::q6_k, Format::q8_0},
               Formats{Format::f32, Format::q4_0}, Formats{Format::bf16, Format::bf16});
  constexpr int width = 352;
  Random random;
  const Matrix gate = random.matrix(formats[0], width, 256, gain);
  const Matrix up = random.matrix(formats[1], width, 256, gain);
  Program program;
  program.max_rows = long_batch;
  const Buffer input = program.add_buffer(256);
  const Buffer factors = program.add_buffer(3 * width).columns(width, width);
  const Buffer output = program.add_buffer(width);
  program.ops.push_back(
      {ready ? GeGLU{{input}, gate, factors, output} : GeGLU{{input}, gate, up, output}});
  Rig rig(target, program);

  for (const int rows : {1, 3, 8, 9, 33, 130, long_batch}) {
    CAPTURE(target.name, ready, gain, format_info(formats[0]).name, rows);
    const Table values = random.exact_table(rows, 256);
    const Table factor_values = random.table(rows, width, gain);
    rig.write(input, values);
    rig.write(factors, factor_values);
    rig.run(rows);
    const Table expected =
        reference::gate(expected_matmul(target, values, gate),
                        ready ? factor_values : expected_matmul(target, values, up));
    CHECK(worst_row_error(rig.read(output, rows), expected) < float_tolerance);
  }
}

TEST_CASE("a wide GeGLU feeds a MatMul", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  constexpr int width = 8256;
  constexpr int rows = long_batch;
  Random random;
  // Every gate product is 16, which GELU leaves as it is, so the MatMul's input is exact.
  Table gate(width, 32);
  for (int row = 0; row < width; ++row) gate(row, row % 32) = 16;
  const Matrix down = random.matrix(Format::q4_0, 32, width);
  Program program;
  program.max_rows = rows;
  const Buffer input = program.add_buffer(32);
  const Buffer factors = program.add_buffer(width);
  const Buffer gated = program.add_buffer(width);
  const Buffer output = program.add_buffer(32);
  program.ops = {{GeGLU{{input}, random.matrix(gate), factors, gated}},
                 {MatMul{{gated}, {down}, output}}};
  program.ops.front().feeds_next_only = GENERATE(false, true);
  Rig rig(target, program);
  const Table values = random.exact_table(rows, width);
  rig.write(input, Table(rows, 32, 1));
  rig.write(factors, values);
  rig.run(rows);
  CAPTURE(target.name);
  const Table expected = expected_matmul(target, reference::combine(values, 16, values, 0), down);
  CHECK(worst_row_error(rig.read(output, rows), expected) < float_tolerance);
}

TEST_CASE("a batch whose rows are divided among tasks keeps them in order", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  // An H100 divides this shape. The rows repeat, so that the reference has few to compute.
  constexpr int columns = 8192;
  constexpr int width = 2048;
  constexpr int period = 27;
  constexpr int rows = 40 * period;
  Random random;
  const Matrix gate = random.matrix(Format::q4_0, width, columns);
  const Matrix down = random.matrix(Format::q4_0, 32, width);
  Program program;
  program.max_rows = rows;
  const Buffer input = program.add_buffer(columns);
  const Buffer factors = program.add_buffer(width);
  const Buffer gated = program.add_buffer(width);
  const Buffer output = program.add_buffer(32);
  program.ops = {{GeGLU{{input}, gate, factors, gated}}, {MatMul{{gated}, {down}, output}}};
  const auto repeated = [](const Table& table) {
    Table all(rows, table.columns);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < table.columns; ++i) all(row, i) = table(row % period, i);
    }
    return all;
  };
  const Table values = random.exact_table(period, columns);
  const Table factor_values = random.table(period, width, 1);
  Rig rig(target, program);
  rig.write(input, repeated(values));
  rig.write(factors, repeated(factor_values));
  rig.run(rows);

  CAPTURE(target.name);
  const Table hidden =
      reference::gate(reference::product(values, gate, Rounding::none), factor_values);
  const Table expected = repeated(reference::product(hidden, down, Rounding::none));
  // This leaves room for rounding both inputs. A row in the wrong place is off by about 1.
  CHECK(worst_row_error(rig.read(gated, rows), repeated(hidden)) < 0.05);
  CHECK(worst_row_error(rig.read(output, rows), expected) < 0.05);
}

TEST_CASE("an op for the output rows computes those alone", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  const Matrix matrix = random.matrix(Format::q4_0, 64, 256);
  MatMulRig matmul({matrix});
  matmul.program.ops[0].rows = Rows::outputs;
  Rig rig(target, matmul.program);
  const Table input = random.exact_table(100, 256);
  rig.write(matmul.input, input);
  for (const int num_outputs : {0, 1, 20}) {
    CAPTURE(target.name, num_outputs);
    rig.write(matmul.output, Table(100, 64, 7));
    rig.run(100, num_outputs);
    const Table output = rig.read(matmul.output, 100);
    CHECK(worst_row_error(output.row_range(num_outputs, 80), Table(80, 64, 7)) == 0);
    if (num_outputs == 0) continue;
    CHECK(worst_row_error(output.row_range(0, num_outputs),
                          expected_matmul(target, input.row_range(0, num_outputs), matrix)) <
          float_tolerance);
  }
}

TEST_CASE("matmuls that may run side by side still wait for their inputs", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  Random random;
  constexpr int width = 1024;
  Program program;
  std::vector<Buffer> buffers = {program.add_buffer(width)};
  std::vector<Table> expected = {random.table(2, width)};
  // Each reads the result of an earlier one, but not always of the one just before it.
  for (const int source : {0, 1, 1, 2, 3, 4, 6}) {
    const Matrix matrix = random.matrix(Format::f16, width, width);
    buffers.push_back(program.add_buffer(width));
    program.ops.push_back({MatMul{{buffers[source]}, {matrix}, buffers.back()}});
    expected.push_back(expected_matmul(target, expected[source], matrix));
  }
  Rig rig(target, program);
  for (int repeat = 0; repeat < 3; ++repeat) {
    CAPTURE(target.name, repeat);
    for (const Buffer buffer : buffers) rig.write(buffer, Table(2, width, not_a_number));
    rig.write(buffers.front(), expected.front());
    rig.run(2);
    for (std::size_t i = 1; i < buffers.size(); ++i)
      CHECK(worst_row_error(rig.read(buffers[i], 2), expected[i]) < float_tolerance);
  }
}

TEST_CASE("a few rows get the bits that they get one at a time", "[matmul]") {
  const Target target = GENERATE(from_range(targets()));
  const Format format = GENERATE(from_range(all_formats));
  const int hidden = format_info(format).weights == 256 ? 2304 : 2112;
  Random random;
  Program program;
  const Buffer x = program.add_buffer(256);
  const Buffer gated = program.add_buffer(hidden);
  const Buffer branch = program.add_buffer(256);
  const Buffer sum = program.add_buffer(256);
  const Buffer logits = program.add_buffer(96, Rows::outputs);
  const Input normalised{x, {}, random.norm(256)};
  const Input added{x, Residual{branch, random.norm(256), 0.7F, sum}, random.norm(256)};
  program.ops = {{GeGLU{normalised, random.matrix(format, hidden, 256),
                        random.matrix(format, hidden, 256), gated}},
                 {MatMul{{gated}, {random.matrix(format, 256, hidden)}, branch}},
                 {LmHead{added, random.matrix(format, 96, 256, 20), 30, logits}, Rows::outputs}};
  Rig rig(target, program);
  const auto run = [&](const Table& input) {
    rig.write(x, input);
    rig.run(input.rows, input.rows);
    return rig.read(logits, input.rows);
  };

  const Table input = random.table(max_exact_rows, 256);
  Table singles(0, logits.width);
  for (int row = 0; row < max_exact_rows; ++row) singles.append(run(input.row_range(row, 1)));
  for (int rows = 2; rows <= max_exact_rows; ++rows) {
    CAPTURE(target.name, format_info(format).name, rows);
    CHECK(worst_row_error(run(input.row_range(0, rows)), singles.row_range(0, rows)) == 0);
  }
}

}  // namespace
}  // namespace carat::kernels::test
