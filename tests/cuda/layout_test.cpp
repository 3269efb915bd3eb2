// What can be checked without a GPU: the choice of kernels, and that they would fit each card.
#include "cuda/layout.h"

#include <algorithm>
#include <numeric>

#include "carat/error.h"
#include "cuda/geometry.h"
#include "cuda/workspace.h"
#include "tests/support/catch.h"

namespace carat::cuda {
namespace {

const std::vector<Hardware> cards = {
    {"GTX 1650 Ti", Family::dp4a, 16, 64 << 10, 1 << 20},
    {"RTX 2060", Family::mma, 30, 64 << 10, 3 << 20},
    {"RTX 4090", Family::mma, 128, 99 << 10, 72 << 20},
    {"H100", Family::persistent, 132, 227 << 10, 50 << 20, true, true, true}};

TEST_CASE("a card gets the best kernels that it runs well", "[hardware]") {
  CHECK(best_family("NVIDIA GeForce GTX 1650 Ti", 75) == Family::dp4a);
  CHECK(best_family("NVIDIA T1200 Laptop GPU", 75) == Family::dp4a);
  CHECK(best_family("NVIDIA GeForce RTX 2060", 75) == Family::mma);
  CHECK(best_family("Tesla T4", 75) == Family::mma);
  CHECK(best_family("NVIDIA A100", 80) == Family::mma);
  CHECK(best_family("NVIDIA H100", 90) == Family::persistent);
  CHECK(best_family("NVIDIA GeForce RTX 5070", 120) == Family::mma);
  CHECK_THROWS_WITH(best_family("GTX 1080", 61),
                    "the GTX 1080 has compute capability 6.1, and carat needs 7.5 or more");
}

MatMulTask spread(const Hardware& card, int outputs, int columns, int rows) {
  MatMulTask task{};
  task.rows = rows;
  task.weights = {nullptr, outputs / strip_rows, columns, Format::q4_0};
  task.operand = {nullptr, operand_row_bytes(card.q8_form(), columns), card.q8_form()};
  spread_matmul(task, card);
  return task;
}

TEST_CASE("every matmul of the five sizes is covered, and fits each card", "[layout]") {
  const Hardware card = GENERATE(from_range(cards));
  for (const int columns : {256, 704, 1536, 2816, 3840, 12288, 21504}) {
    for (const int outputs : {256, 1536, 5376, 43008, 262144}) {
      const MatMulTask single = spread(card, outputs, columns, 1);
      for (const int rows : {1, 4, 8, 9, 16}) {
        CAPTURE(card.name, columns, outputs, rows);
        const MatMulTask task = spread(card, outputs, columns, rows);
        CHECK(shared_bytes(task) <= card.shared_bytes);
        CHECK(task.row_groups * task.block_rows >= rows);
        CHECK(task.round_strips << task.way_shift <= block_warps);
        CHECK(task.way_tiles << task.way_shift >= chunk_count(columns));
        if (rows <= kernels::max_exact_rows) CHECK(task.way_shift == single.way_shift);
      }
    }
  }
}

TEST_CASE("a tiled matmul covers every column, and its partial sums fit", "[layout]") {
  const Hardware card = GENERATE(from_range(cards));
  for (const int columns : {256, 704, 1536, 21504}) {
    for (const int outputs : {32, 1536, 5376, 262144}) {
      for (const int rows : {9, 32, 33, 64, 65, 2048}) {
        CAPTURE(card.name, columns, outputs, rows);
        TiledMatMulTask task{};
        task.rows = rows;
        task.weights = {nullptr, outputs / strip_rows, columns, Format::q4_0};
        task.operand.form = operand_form(task.weights, rows, card, false);
        spread_matmul(task, card);
        const int tokens = task.operand.form == Form::bf16 ? wgmma_tokens : tiled_tokens;
        CHECK(shared_bytes(task) <= card.shared_bytes);
        CHECK(divide_up(chunk_count(columns), task.split_chunks) == task.splits);
        CHECK(task.blocks * tokens * task.warpgroups * tiled_strips * strip_rows >=
              rows * outputs * task.splits);
        if (task.splits > 1)
          CHECK(std::size_t{1} * task.splits * rows * outputs <= partial_floats(card));
      }
    }
  }
}

TEST_CASE("the rows of a nearly empty last wave get a task of their own", "[layout]") {
  const Hardware& card = cards.back();
  const auto parts = [&](Form form, int outputs, int columns, int rows) {
    TiledMatMulTask task{};
    task.rows = rows;
    task.weights = {nullptr, outputs / strip_rows, columns, Format::q4_0};
    task.operand.form = form;
    return divide_rows(task, card);
  };
  CHECK(parts(Form::bf16, 3840, 15360, 1024) == std::vector{1024});
  CHECK(parts(Form::bf16, 3840, 15360, 1200) == std::vector{1024, 176});
  // This is the shape with which the kernel tests check the results of such tasks.
  for (const Form form : {Form::bf16, Form::q8_mma})
    CHECK(parts(form, 2048, 8192, 1080).size() > 1);

  for (int rows = 9; rows <= 4096; rows += 61) {
    const std::vector<int> sizes = parts(Form::q8_mma, 3840, 4096, rows);
    CHECK(std::reduce(sizes.begin(), sizes.end()) == rows);
    CHECK(std::ranges::min(sizes) > 0);
  }
}

TEST_CASE("cuBLAS takes long batches on data-centre cards, except for a small GeGLU", "[layout]") {
  const auto takes = [](const kernels::Op& op, int columns, int rows, const Hardware& card) {
    return uses_blas(op, {nullptr, 256, columns, Format::q4_0}, rows, card);
  };
  const kernels::Op matmul = {kernels::MatMul{}};
  const kernels::Op geglu = {kernels::GeGLU{}};
  const Hardware& h100 = cards.back();
  CHECK(takes(matmul, 1536, 4096, h100));
  CHECK_FALSE(takes(matmul, 1536, 2048, h100));
  CHECK(takes(geglu, 3840, 4096, h100));
  CHECK_FALSE(takes(geglu, 1536, 4096, h100));
  CHECK_FALSE(takes(matmul, 3840, 4096, cards.front()));
}

TEST_CASE("a footprint counts each allocation in the driver's whole pages", "[layout]") {
  constexpr std::size_t page_bytes = 2 << 20;
  const kernels::Matrix matrix = {Format::q4_0, 4096, 1024};
  kernels::Program program;
  program.max_rows = 8;
  program.ops.push_back({kernels::MatMul{
      {program.add_buffer(matrix.columns)}, {matrix}, program.add_buffer(matrix.rows)}});
  const kernels::Footprint sizes = footprint(program, cards.front());
  CHECK(sizes.weights == matrix.bytes());
  // The weights and the workspace each pass one page, and a batch's description takes another.
  CHECK(sizes.weights + sizes.scratch == 5 * page_bytes);
}

TEST_CASE("no launch comes near a display's watchdog on a 3 TFLOP card", "[layout]") {
  // 2,048 rows of E2B's global attention at a depth of 131,072, and 31B's FFN for the largest
  // batch.
  for (const double work : {4.0 * 2048 * 4096 * 131072, 2.0 * 16384 * 43008 * 5376})
    CHECK(work / count_launches(work, cards.front()) / 3e12 < 0.1);
  CHECK(count_launches(2.0 * 2048 * 30720 * 3840, cards.back()) == 1);
}

TEST_CASE("attention fits each card for every head size and grouping", "[layout]") {
  const Hardware card = GENERATE(from_range(cards));
  for (const int head_size : {256, 512}) {
    for (const int ratio : {1, 2, 4, 8, 16}) {
      for (const int rows : {1, 8, 64, 2048}) {
        CAPTURE(card.name, head_size, ratio, rows);
        AttentionTask task{};
        task.rows = rows;
        task.heads = 32;
        task.cache.heads = task.heads / ratio;
        task.cache.head_size = head_size;
        if (const auto found = spread_prefill(task, 32768, 1, card)) {
          const PrefillAttentionTask& prefill = *found;
          CHECK(shared_bytes(prefill) <= card.shared_bytes);
          if (prefill.splits > 1)
            CHECK(std::size_t{1} * rows * prefill.output.width <= partial_floats(card));
          CHECK(prefill.tokens * prefill.group * head_size ==
                16 * prefill_attention_warps * panel_width);
          CHECK(prefill.blocks * prefill.tokens * prefill.group >=
                rows * task.heads * prefill.splits);
        }
        spread_attention(task, 32768, true, card);
        CHECK(shared_bytes(task, card) <= card.shared_bytes);
        CHECK(task.blocks * task.tokens * task.group >= rows * task.heads * task.partials.splits);
      }
    }
  }
}

}  // namespace
}  // namespace carat::cuda
