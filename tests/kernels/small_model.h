// A program with an op of every kind, for tests of the CPU backend as a whole.
#pragma once

#include <numeric>

#include "tests/kernels/harness.h"

namespace carat::kernels::test {

class DraftModel {
 public:
  DraftModel() {
    constexpr int width = 256;
    constexpr int hidden = 2112;
    const auto buffer = [&](int columns) { return program.add_buffer(columns); };
    const auto matrix = [&](int rows, int columns) {
      return random_.matrix(Format::q4_0, rows, columns);
    };
    const Buffer x = buffer(width);
    const Buffer qkv = buffer(6 * width);
    const Buffer attended = buffer(4 * width);
    const Buffer branch = buffer(width);
    const Buffer sum = buffer(width);
    const Buffer gated = buffer(hidden);
    const Buffer normed = buffer(width);
    const Matrix embeddings = random_.matrix(Format::q6_k, 1024, width);
    const Vector norm = random_.norm(width, 0.3);
    const Store store{qkv.columns(4 * width, width), qkv.columns(5 * width, width), norm};
    const Input added{x, Residual{branch, norm, 0.5F, sum}, norm};

    logits = program.add_buffer(embeddings.rows, Rows::outputs);
    program.pools = {{0}};
    program.caches = {{0, 1, width}};
    program.ropes = {{std::vector<float>(width / 2, 0.1F)}};
    program.ops = {
        {Gather{embeddings, 16, x}},
        {MatMul{
            {x}, {matrix(4 * width, width), random_.matrix(Format::f16, 2 * width, width)}, qkv}},
        {PagedAttention{qkv.columns(0, 4 * width), norm, store, 0, 0, attended}},
        {MatMul{{attended}, {matrix(width, 4 * width)}, branch}},
        {GeGLU{added, matrix(hidden, width), matrix(hidden, width), gated}},
        {MatMul{{gated}, {matrix(width, hidden)}, branch}},
        {NormAdd{sum, {}, branch, 1, norm, 1, normed}},
        {LmHead{{normed}, embeddings, 30, logits}, Rows::outputs}};

    for (int position = 0; position < std::ssize(rows_); ++position)
      rows_[position] = {position * 7 % embeddings.rows, position, position, 0};
    std::iota(pages_.begin(), pages_.end(), 0);
  }

  /// Runs `count` positions of one sequence, and wants the first.
  void run(Backend& backend, int first, int count, int candidates = 0) const {
    const PageTables tables = {pages_};
    backend.run({std::span(rows_).subspan(first, count), {&tables, 1}, 1, candidates}, 0);
  }

  Program program;
  Buffer logits;

 private:
  Random random_;
  std::array<Row, 512> rows_;
  std::array<PageId, 8> pages_{};
};

}  // namespace carat::kernels::test
