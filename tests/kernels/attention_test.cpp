#include <algorithm>

#include "tests/kernels/attention_rig.h"
#include "tests/support/catch.h"

namespace carat::kernels::test {
namespace {

std::vector<Row> join(std::initializer_list<std::vector<Row>> parts) {
  std::vector<Row> rows;
  for (const std::vector<Row>& part : parts) rows.insert(rows.end(), part.begin(), part.end());
  return rows;
}

/// Feeds one sequence in chunks of the given sizes, and checks each.
void check_chunks(const Target& target, const AttentionShape& shape,
                  const std::vector<int>& chunks) {
  AttentionRig rig(target, shape);
  rig.poison(8);
  int position = 0;
  for (const int count : chunks) {
    CAPTURE(target.name, shape.head_size, shape.cache_heads, shape.group, shape.window, position,
            count);
    CHECK(rig.error(rows_from(0, position, count)) < shape.tolerance());
    position += count;
  }
}

TEST_CASE("attention is right for every head size and grouping", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const int head_size = GENERATE(256, 512);
  const int group = GENERATE(1, 2, 4, 8, 16);
  const int cache_heads = group == 2 ? 3 : group == 8 ? 2 : 1;
  check_chunks(target,
               {.head_size = head_size,
                .cache_heads = cache_heads,
                .group = group,
                .page_tokens = 32,
                .keys_are_values = group >= 8},
               {1, 2, 67, 1, 8, 9, 17});
}

TEST_CASE("a long prefill is right for every head size, grouping and cache format", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const Format format = GENERATE(Format::f16, Format::q8_0);
  CAPTURE(format_info(format).name);
  for (AttentionShape shape :
       {AttentionShape{.cache_heads = 8, .group = 2, .window = 70},
        AttentionShape{.cache_heads = 4, .group = 8},
        AttentionShape{.cache_heads = 16, .group = 1, .window = 1},
        AttentionShape{.head_size = 512, .cache_heads = 2, .group = 16},
        AttentionShape{.head_size = 512, .cache_heads = 2, .group = 4, .window = 45}}) {
    shape.format = format;
    check_chunks(target, shape, {3, 150, 300, 1, 20});
  }
}

TEST_CASE("a short prefill is right after a long context, where its keys are split",
          "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  check_chunks(target, {.head_size = GENERATE(256, 512), .cache_heads = 1, .group = 16},
               {500, 500, 500, 130});
}

TEST_CASE("a long prefill shares its batch with output rows, other prompts and an image",
          "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape{
      .head_size = GENERATE(256, 512), .cache_heads = 4, .group = 4, .window = 50};
  AttentionRig rig(target, shape);
  rig.poison(16);
  rig.run(rows_from(1, 0, 90));
  std::vector<Row> image = rows_from(2, 0, 101);
  for (int row = 10; row < 95; ++row) image[row].last_visible = 94;
  CAPTURE(target.name, shape.head_size);
  CHECK(rig.error(join({rows_from(1, 90, 1), rows_from(0, 133, 1), rows_from(0, 0, 133), image}),
                  2) < shape.tolerance());
}

TEST_CASE("pages that a device has swapped out come back unchanged", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  AttentionRig roomy(target, {.window = 40, .page_tokens = 32});
  AttentionRig swapping(target, {.window = 40, .page_tokens = 32, .device_pages = 4});
  CAPTURE(target.name);
  for (int position = 0; position < 200; position += 25) {
    for (const int sequence : {0, 1, 2}) {
      const std::vector<Row> rows = rows_from(sequence, position, 25);
      CHECK(worst_row_error(swapping.run(rows), roomy.run(rows)) == 0);
    }
  }
}

TEST_CASE("the cache is read and written as rows of its format", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const Format format = GENERATE(Format::f16, Format::q8_0);
  // The first shape has too few pages on a GPU, so some are swapped out.
  const AttentionShape shape = GENERATE_COPY(
      AttentionShape{.cache_heads = 3, .window = 40, .format = format, .device_pages = 2},
      AttentionShape{.head_size = 512, .cache_heads = 2, .format = format});
  CAPTURE(target.name, format, shape.head_size);
  AttentionRig rig(target, shape);
  for (int position = 0; position < 140; position += 20) rig.run(rows_from(0, position, 20));
  CHECK(rig.move_cache(0) < shape.tolerance());
  CHECK(rig.error(rows_from(0, 140, 3)) < shape.tolerance());
}

TEST_CASE("attention is right with many cache heads", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  check_chunks(target, {.cache_heads = 16, .group = 2, .window = 48}, {70, 1, 3});
}

TEST_CASE("attention is right at the edges of pages and windows", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const int window = GENERATE(0, 1, 20, 64, 65);
  const int page_tokens = GENERATE(32, 128);
  CAPTURE(page_tokens);
  check_chunks(target, {.window = window, .page_tokens = page_tokens},
               {19, 1, 1, 10, 1, 1, 30, 1, 1, 1, 61, 1, 1, 130, 5, 16, 33, 64, 300, 1});
}

TEST_CASE("attention is right deep into a context", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape{.head_size = 512, .group = 2, .rows = Rows::outputs};
  AttentionRig rig(target, shape);
  for (int position = 0; position < 4608; position += 512) rig.run(rows_from(0, position, 512));
  CAPTURE(target.name);
  CHECK(rig.error(rows_from(0, 4608, 1), 1) < shape.tolerance());
  CHECK(rig.error(rows_from(0, 4609, 3), 3) < shape.tolerance());
  CHECK(rig.error(rows_from(0, 4612, 40), 40) < shape.tolerance());
}

TEST_CASE("rotation is right at the last position of the longest context", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape{.window = 40, .rows = Rows::outputs};
  AttentionRig rig(target, shape);
  // The first rows of this chunk would look back at positions that were never stored.
  std::vector<Row> rows = rows_from(0, 262000, 143);
  std::reverse(rows.begin(), rows.end());
  CAPTURE(target.name);
  CHECK(rig.error(rows, 20) < shape.tolerance());
  CHECK(rig.error(rows_from(0, 262143, 1), 1) < shape.tolerance());
}

TEST_CASE("scores far past the range of exp are safe", "[attention][emulated]") {
  const Target target = GENERATE(from_range(targets()));
  check_chunks(target, {.group = 8, .score_spread = 60}, {150, 1, 4});
}

TEST_CASE("a batch mixes sequences, in any order", "[attention][emulated]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape{.cache_heads = 2, .window = GENERATE(0, 50)};
  AttentionRig rig(target, shape);
  rig.poison(16);
  CAPTURE(target.name, shape.window);
  CHECK(rig.error(join({rows_from(0, 0, 70), rows_from(1, 0, 3), rows_from(2, 0, 130)})) <
        shape.tolerance());
  CHECK(rig.error(join({rows_from(2, 130, 1), rows_from(0, 70, 2), rows_from(1, 3, 1)})) <
        shape.tolerance());
  // Positions run on from one sequence to the next.
  CHECK(rig.error(join({rows_from(1, 4, 68), rows_from(0, 72, 5)})) < shape.tolerance());
  std::vector<Row> rows = join({rows_from(0, 77, 20), rows_from(2, 131, 20), rows_from(3, 0, 9)});
  std::shuffle(rows.begin(), rows.end(), Random().engine());
  CHECK(rig.error(rows) < shape.tolerance());
}

TEST_CASE("rows may see later rows of their batch", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape{.group = 4, .window = GENERATE(0, 30)};
  const int count = GENERATE(6, 90);
  AttentionRig rig(target, shape);
  rig.poison(8);
  rig.run(rows_from(0, 0, 60));
  std::vector<Row> rows = rows_from(0, 60, count);
  for (int row = 1; row < count - 1; ++row) rows[row].last_visible = 60 + count - 2;
  CAPTURE(target.name, shape.window, count);
  CHECK(rig.error(rows) < shape.tolerance());
}

TEST_CASE("an op for the output rows still stores every row", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape{.group = 8, .rows = Rows::outputs};
  AttentionRig rig(target, shape);
  rig.poison(8);
  rig.run(rows_from(0, 0, 40), 0);
  CAPTURE(target.name);
  CHECK(rig.error(join({rows_from(0, 139, 1), rows_from(0, 40, 99)}), 1) < shape.tolerance());
  CHECK(rig.error(join({rows_from(0, 150, 30), rows_from(0, 140, 10)}), 30) < shape.tolerance());
}

TEST_CASE("shuffled pages give the bits of ordered ones", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  AttentionRig shuffled(target, {.page_tokens = 32, .shuffled_pages = true});
  AttentionRig ordered(target, {.page_tokens = 32, .shuffled_pages = false});
  CAPTURE(target.name);
  for (const auto& rows : {rows_from(0, 0, 300), rows_from(0, 300, 1), rows_from(0, 301, 7)})
    CHECK(worst_row_error(shuffled.run(rows), ordered.run(rows)) == 0);
}

TEST_CASE("a few rows of attention get the bits that they get one at a time", "[attention]") {
  const Target target = GENERATE(from_range(targets()));
  const AttentionShape shape = GENERATE(
      AttentionShape{.group = 8, .window = 126}, AttentionShape{.head_size = 512, .group = 16},
      AttentionShape{.cache_heads = 8, .group = 1, .window = 100},
      AttentionShape{.head_size = 512, .group = 8, .format = Format::q8_0});
  AttentionRig rig(target, shape);
  rig.run(join({rows_from(0, 0, 252), rows_from(1, 0, 30)}));
  // The rows cross the end of a page, and their windows the start of one.
  const std::vector<Row> rows = join({rows_from(0, 252, 6), rows_from(1, 30, 2)});
  Table singles = rig.run({rows[0]});
  for (int row = 1; row < max_exact_rows; ++row) singles.append(rig.run({rows[row]}));
  for (int count = 2; count <= max_exact_rows; ++count) {
    CAPTURE(target.name, shape.group, count);
    CHECK(worst_row_error(rig.run({rows.begin(), rows.begin() + count}),
                          singles.row_range(0, count)) == 0);
  }
}

}  // namespace
}  // namespace carat::kernels::test
