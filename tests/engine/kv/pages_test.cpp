#include <algorithm>
#include <list>
#include <map>
#include <random>

#include "carat/error.h"
#include "engine/kv/page_table.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

PageBudget budget_of(int global_pages, int sliding_pages, std::size_t spare_bytes = 0) {
  return {{{{100, global_pages}, {10, sliding_pages}}}, spare_bytes};
}

void grow(PageTable& pages, int end, int batch) {
  while (pages.size() < end) {
    const int next = std::min(end, pages.size() + batch);
    pages.reserve(next);
    pages.advance(next);
  }
}

TEST_CASE("the lowest free page is handed out first, once its last reference is gone") {
  PageAllocator allocator(budget_of(8, 8));
  for (PageId page = 0; page < 4; ++page) CHECK(allocator.allocate(global_pool) == page);
  allocator.retain(global_pool, 0);
  for (const PageId page : {3, 0, 1}) allocator.release(global_pool, page);
  for (const PageId page : {1, 3, 4}) CHECK(allocator.allocate(global_pool) == page);
  allocator.release(global_pool, 0);
  CHECK(allocator.allocate(global_pool) == 0);
  CHECK(allocator.allocate(sliding_pool) == 0);
}

TEST_CASE("one pool may take the spare memory, but not what another was promised") {
  PageAllocator allocator(budget_of(1, 1, 25));
  for (int i = 0; i < 3; ++i) allocator.allocate(sliding_pool);
  CHECK_THROWS_WITH(allocator.allocate(sliding_pool), contains("KV cache"));
  CHECK(allocator.allocate(global_pool) == 0);
  CHECK_THROWS_AS(allocator.allocate(global_pool), Error);
}

TEST_CASE("a reservation that fails takes no page") {
  PageAllocator allocator(budget_of(8, 3));
  PageTable pages(allocator, {.page_tokens = 4, .window = 100, .context = 32});
  grow(pages, 6, 6);
  CHECK_THROWS_AS(pages.reserve(20), Error);
  CHECK(allocator.pages_in_use(global_pool) == 2);
  CHECK(allocator.pages_in_use(sliding_pool) == 2);
  grow(pages, 12, 6);
  CHECK(pages.size() == 12);
}

TEST_CASE("a rewind resumes at the best point whose window is held") {
  PageAllocator allocator(budget_of(100, 100));
  PageTable pages(allocator, {.page_tokens = 4, .window = 10, .context = 400});
  for (const int pin : {50, 150, 250}) {
    pages.pin(pin);
    grow(pages, pin + 90, 7);
  }
  const auto [limit, expected] = GENERATE(table<int, int>({{340, 340},
                                                           {336, 336},
                                                           {300, 252},
                                                           {250, 250},
                                                           {246, 246},
                                                           {240, 152},
                                                           {147, 147},
                                                           {50, 0}}));
  pages.rewind(limit);
  CHECK(pages.size() == expected);
}

/// Sequences that write their name and the position into their pages, and check what they read.
class Simulation {
 public:
  Simulation(const PageGeometry& geometry, int batch, int sequences)
      : geometry_(geometry),
        batch_(batch),
        allocator_(budget_of(sequences * geometry.most_pages(global_pool, batch),
                             sequences * geometry.most_pages(sliding_pool, batch))) {
    for (int i = 0; i < sequences; ++i) sequences_.emplace_back(allocator_, geometry);
  }

  /// Returns whether all was well.
  bool act(std::mt19937& random) {
    PageTable& pages = *std::next(sequences_.begin(), random() % sequences_.size());
    const int size = pages.size();
    const int choice = static_cast<int>(random() % 20);
    if (choice == 0) pages.rewind(static_cast<int>(random() % (size + 1)));
    if (choice == 1) pages.rewind(std::max(size - static_cast<int>(random() % 12), 0));
    if (choice == 2) pages.pin(std::min(size + static_cast<int>(random() % 40), geometry_.context));
    if (choice <= 2) return pages.size() <= size && sees_its_own(pages) && accounts_balance();
    return extend(pages,
                  std::min(size + 1 + static_cast<int>(random() % batch_), geometry_.context));
  }

  int pages_left_after_all_end() {
    sequences_.clear();
    return allocator_.pages_in_use(global_pool) + allocator_.pages_in_use(sliding_pool);
  }

 private:
  using Mark = std::pair<const PageTable*, int>;

  Mark& cell(const PageTable& pages, int pool, int position) {
    return memory_[{pool, pages.tables()[pool][position / geometry_.page_tokens],
                    position % geometry_.page_tokens}];
  }

  bool extend(PageTable& pages, int end) {
    pages.reserve(end);
    for (int position = pages.size(); position < end; ++position) {
      for (const int pool : {global_pool, sliding_pool})
        cell(pages, pool, position) = {&pages, position};
    }
    const bool saw_its_own = sees_its_own(pages);
    pages.advance(end);
    return saw_its_own && sees_its_own(pages) && accounts_balance();
  }

  bool sees_its_own(const PageTable& pages) {
    for (int position = 0; position < pages.size(); ++position) {
      const Mark mark = {&pages, position};
      const bool in_window = position > pages.size() - geometry_.window;
      if (cell(pages, global_pool, position) != mark) return false;
      if (in_window && cell(pages, sliding_pool, position) != mark) return false;
    }
    return memory_.lower_bound({sliding_pool, kernels::no_page, 0}) ==
           memory_.lower_bound({sliding_pool, 0, 0});
  }

  bool accounts_balance() const {
    return std::ranges::all_of(std::array{global_pool, sliding_pool}, [&](int pool) {
      std::ptrdiff_t held = 0;
      for (const PageTable& pages : sequences_)
        held += std::ranges::count_if(pages.tables()[pool], [](PageId page) { return page >= 0; });
      return held == allocator_.pages_in_use(pool);
    });
  }

  PageGeometry geometry_;
  int batch_;
  PageAllocator allocator_;
  std::list<PageTable> sequences_;
  std::map<std::array<int, 3>, Mark> memory_;
};

TEST_CASE(
    "under random use, sequences see their own positions, keep to the plan and leak nothing") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const PageGeometry geometry = {.page_tokens = 1 << (1 + seed % 3),
                                   .window = 1 + static_cast<int>(random() % 30),
                                   .context = 300,
                                   .pins = static_cast<int>(random() % 3)};
    Simulation simulation(geometry, 1 + static_cast<int>(random() % 20), seed % 2 == 0 ? 1 : 3);
    int steps = 0;
    while (steps < 400 && simulation.act(random)) ++steps;
    CHECK(steps == 400);
    CHECK(simulation.pages_left_after_all_end() == 0);
  }
}

}  // namespace
}  // namespace carat::test
