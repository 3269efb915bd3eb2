// carat/kernels.h, as a user meets it.
#include <algorithm>
#include <cmath>

#include "tests/kernels/attention_rig.h"
#include "tests/support/catch.h"

namespace carat::kernels::test {
namespace {

/// Leaves out the targets that pretend to be other hardware, which the public API cannot do.
std::vector<Target> public_targets() {
  std::vector<Target> all = targets();
  std::erase_if(all,
                [](const Target& target) { return target.name.find(' ') != std::string::npos; });
  return all;
}

Options options_for(const Target& target, int max_rows, Copies copies = {}) {
  const std::vector<std::string> cpu_sets = cpu_instruction_sets();
  const bool gpu = std::ranges::find(cpu_sets, target.name) == cpu_sets.end();
  return {gpu, target.name, 2, max_rows, copies};
}

Weights public_weights(gguf::TensorType type, const Matrix& matrix) {
  return {type, matrix.rows, matrix.columns, {matrix.data, matrix.bytes()}};
}

std::vector<float> floats_of(const Table& table) {
  return {table.values.begin(), table.values.end()};
}

double error_of(const std::vector<float>& found, const std::vector<double>& expected, int width) {
  REQUIRE(found.size() == expected.size());
  Table a(static_cast<int>(found.size()) / width, width);
  Table b = a;
  a.values.assign(found.begin(), found.end());
  b.values = expected;
  return worst_row_error(a, b);
}

Heads small_heads(int window) {
  Heads heads{4, 2, 256, window, std::vector(256, 0.5F), std::vector(256, 0.25F), {}};
  for (int i = 0; i < 128; ++i) heads.frequencies.push_back(std::pow(0.93F, i));
  return heads;
}

template <class Call>
std::string refusal(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was refused";
}

TEST_CASE("a Product agrees with the reference and says how it rounded", "[public]") {
  const Target target = GENERATE(from_range(public_targets()));
  const auto [type, format] = GENERATE(std::pair(gguf::TensorType::q4_k, Format::q4_k),
                                       std::pair(gguf::TensorType::f16, Format::f16));
  Random random;
  const Weights weights = public_weights(type, random.matrix(format, 96, 512));
  Product product(weights, options_for(target, 230, {2, 3}));
  for (const int rows : {1, 230, 7}) {
    CAPTURE(target.name, rows);
    const std::vector<float> input = floats_of(random.exact_table(rows, 512));
    const std::vector<float> output = product(input);
    CHECK(product.rounding() == target.rounding(format, rows));
    CHECK(error_of(output, reference::product(weights, input, product.rounding()), 96) <
          float_tolerance);
    CHECK(product.time() > 0);
  }
}

TEST_CASE("Experts agree with the reference, and refuse matrices that do not match", "[public]") {
  const Target target = GENERATE(from_range(public_targets()));
  Random random;
  const auto matrix = [&](int rows, int columns) {
    return public_weights(gguf::TensorType::f32, random.matrix(Format::f32, rows, columns));
  };
  ExpertWeights weights = {matrix(6 * 2 * 32, 64), matrix(6 * 64, 32), 6, 2};
  Experts experts(weights, options_for(target, 20, {2, 2}));
  for (const int rows : {20, 1}) {
    CAPTURE(target.name, rows);
    const std::vector<float> input = floats_of(random.table(rows, 64, 3));
    const std::vector<float> scores = floats_of(random.table(rows, 6, 1));
    CHECK(error_of(experts(input, scores), reference::experts(weights, input, scores), 64) <
          float_tolerance);
    CHECK(experts.time() > 0);
  }
  CHECK(refusal([&] {
          experts(std::vector<float>(128), std::vector<float>(6));
        }).starts_with("rows of scores"));
  weights.count = 3;
  CHECK(refusal([&] { return Experts(weights); }).starts_with("rows of gate_up"));
}

TEST_CASE("the reference and cuBLAS round operands to f16", "[public]") {
  // f16 has 11 significant bits, so these ties go down and up to even, and a tiny input vanishes.
  std::vector<float> identity(32 * 32);
  for (int i = 0; i < 32; ++i) identity[33 * i] = 1;
  const Weights weights{gguf::TensorType::f32, 32, 32, std::as_bytes(std::span(identity))};
  std::vector<float> input = {2049, 2051, 0x1p-26F};
  std::vector<double> expected = {2048, 2052};
  input.resize(32);
  expected.resize(32);
  CHECK(reference::product(weights, input, Rounding::f16) == expected);

  if (!options_for(targets().front(), 1).gpu) return;
  Product cublas(weights, {.gpu = true, .isa = "cublas", .copies = {2, 3}});
  CHECK(error_of(cublas(input), expected, 32) == 0);
  CHECK(cublas.rounding() == Rounding::f16);
  CHECK(cublas.time() > 0);
}

TEST_CASE("a Lookup gives the rows asked for, whatever was timed before", "[public]") {
  const Target target = GENERATE(from_range(public_targets()));
  Random random;
  const Weights table =
      public_weights(gguf::TensorType::q6_k, random.matrix(Format::q6_k, 64, 256));
  Lookup lookup(table, options_for(target, 4, {2, 2}));
  const std::vector<std::int32_t> rows = {63, 0, 5, 63};
  for (int round = 0; round < 2; ++round) {
    CHECK(error_of(lookup(rows), reference::lookup(table, rows), 256) < 1e-6);
    CHECK(lookup.time() > 0);
  }
}

TEST_CASE("an Attention follows its sequence past the window", "[public]") {
  const Target target = GENERATE(from_range(public_targets()));
  const Heads heads = small_heads(GENERATE(0, 70));
  Random random;
  const std::vector<float> keys = floats_of(random.table(400, 512));
  const std::vector<float> values = floats_of(random.table(400, 512));
  const auto part = [](std::span<const float> all, int first, int count) {
    return all.subspan(first * 512, count * 512);
  };
  Attention attention(heads, options_for(target, 60, {2, 2}));
  int length = 0;
  for (const auto& [appended, rows] : {std::pair(0, 3), {250, 60}, {0, 1}, {85, 1}}) {
    CAPTURE(target.name, heads.window, length);
    if (appended > 0)
      attention.append(part(keys, length, appended), part(values, length, appended));
    length += appended + rows;
    const std::vector<float> queries = floats_of(random.table(rows, 1024));
    const std::vector<float> output =
        attention(queries, part(keys, length - rows, rows), part(values, length - rows, rows));
    const std::vector<double> expected =
        reference::attention(heads, queries, part(keys, 0, length), part(values, 0, length));
    CHECK(error_of(output, expected, 1024) < AttentionShape().tolerance());
    CHECK(attention.time() > 0);
  }
}

TEST_CASE("a Selection ranks NaN first, and the lower token among equals", "[public]") {
  const Target target = GENERATE(from_range(public_targets()));
  Selection selection(4096, 4, options_for(target, 3, {2, 2}));
  std::vector<float> logits(4096, -1);
  logits[4000] = NAN;
  logits[77] = logits[3000] = 2;
  CHECK(selection(logits) == std::vector{4000, 77, 3000, 0});
  CHECK(reference::selection(4096, 4, logits) == std::vector{4000, 77, 3000, 0});
  logits = floats_of(Random().table(3, 4096));
  CHECK(selection(logits) == reference::selection(4096, 4, logits));
  CHECK(selection.time() > 0);
}

TEST_CASE("bad weights and options are refused", "[public]") {
  Random random;
  const Weights good = public_weights(gguf::TensorType::f32, random.matrix(Format::f32, 32, 32));
  const auto with = [&](auto change) {
    Weights weights = good;
    Options options;
    change(weights, options);
    return refusal([&] { Product(weights, options).description(); });
  };
  CHECK(with([](Weights& w, Options&) { w.rows = 33; }) ==
        "rows of weights: expected 32 to 16777216 in steps of 32, found 33");
  CHECK(with([](Weights& w, Options&) { w.type = gguf::TensorType::q6_k; }) ==
        "columns of weights: expected 256 to 131072 in steps of 256, found 32");
  CHECK(with([](Weights& w, Options&) { w.type = gguf::TensorType::i8; }).ends_with("found I8"));
  CHECK(with([](Weights& w, Options&) { w.rows = 64; }) ==
        "bytes of weights: expected 8192, found 4096");
  CHECK(with([](Weights&, Options& o) { o.max_rows = 0; }).starts_with("max_rows"));
  CHECK(with([](Weights&, Options& o) { o.copies = {64, 65}; }).starts_with("copies"));
  CHECK(with([](Weights&, Options& o) { o.isa = "mmx"; }).starts_with("instruction set"));

  Heads heads = small_heads(0);
  heads.queries = 6;
  CHECK(refusal([&] { Attention(heads).description(); }).ends_with("8 or 16, found 3"));
  CHECK(refusal([] { Selection(64, 65).description(); }) == "count: expected 1 to 64, found 65");
}

TEST_CASE("a refused call leaves a kernel as it was", "[public]") {
  Random random;
  const Weights weights = public_weights(gguf::TensorType::f32, random.matrix(Format::f32, 32, 32));
  Product product(weights, {.max_rows = 2});
  CHECK(refusal([&] { product.time(); }) == "the kernel has computed nothing yet");
  CHECK(refusal([&] { product(std::vector<float>(96)); }) ==
        "input: expected 1 to 2 rows of 32 values, found 96 values");
  CHECK(refusal([&] { Lookup{weights}(std::vector{32}); }) ==
        "row of the table: expected 0 to 31, found 32");

  const Heads heads = small_heads(0);
  Attention attention(heads);
  const std::vector<float> wide = floats_of(random.table(1, 1024));
  const std::vector<float> narrow = floats_of(random.table(1, 512));
  CHECK(refusal([&] { attention(wide, wide, wide); }).starts_with("rows of keys"));
  CHECK(refusal([&] { attention.append(wide, narrow); }).starts_with("values"));
  CHECK(error_of(attention(wide, narrow, narrow), reference::attention(heads, wide, narrow, narrow),
                 1024) < AttentionShape().tolerance());
}

}  // namespace
}  // namespace carat::kernels::test
