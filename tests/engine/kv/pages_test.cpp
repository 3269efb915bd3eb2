#include <algorithm>
#include <list>
#include <map>
#include <numeric>
#include <random>

#include "engine/kv/page_table.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

constexpr std::size_t global_page_bytes = 100;
constexpr std::size_t sliding_page_bytes = 10;

PageBudget budget_of(int global_pages, int sliding_pages) {
  return {{{{global_page_bytes, global_pages}, {sliding_page_bytes, sliding_pages}}}};
}

/// Different variants have no prefix in common.
std::vector<Token> counting(int size, int variant = 0) {
  std::vector<Token> tokens(size);
  std::iota(tokens.begin(), tokens.end(), 1000 * variant);
  return tokens;
}

/// Within the promised pages.
void grow(PageTable& pages, std::span<const Token> tokens, int batch) {
  while (pages.size() < std::ssize(tokens)) {
    const int end = std::min(static_cast<int>(tokens.size()), pages.size() + batch);
    REQUIRE(pages.reserve(end, {}));
    pages.advance(tokens.first(end));
  }
}

int cached_size(PrefixCache& cache, const PageGeometry& geometry, std::span<const Token> tokens) {
  PageTable pages(cache, geometry, false);
  pages.match_prefix(tokens);
  return pages.size();
}

TEST_CASE("the lowest free page is handed out first, once its last reference is gone") {
  PrefixCache cache(budget_of(8, 8));
  for (PageId page = 0; page < 4; ++page) CHECK(cache.allocate(global_pool, {}) == page);
  cache.retain(global_pool, 0);
  for (const PageId page : {3, 0, 1}) cache.release(global_pool, page, Retention::high);
  for (const PageId page : {1, 3, 4}) CHECK(cache.allocate(global_pool, {}) == page);
  cache.release(global_pool, 0, Retention::high);
  CHECK(cache.allocate(global_pool, {}) == 0);
  CHECK(cache.allocate(sliding_pool, {}) == 0);
}

TEST_CASE("one pool may take the spare memory, but not what another was promised") {
  PrefixCache cache(budget_of(1, 1));
  const PageLimits limits = {.hard = global_page_bytes + 3 * sliding_page_bytes + 5};
  for (PageId page = 0; page < 3; ++page) CHECK(cache.allocate(sliding_pool, limits) == page);
  CHECK(cache.allocate(sliding_pool, limits) == kernels::no_page);
  CHECK(cache.allocate(global_pool, limits) == 0);
  CHECK(cache.allocate(global_pool, limits) == kernels::no_page);
}

TEST_CASE("idle pages are evicted by retention and then by age, before the soft limit is passed") {
  PrefixCache cache(budget_of(0, 4));
  const PageLimits limits = {.soft = 4 * sliding_page_bytes, .hard = 1000};
  for (PageId page = 0; page < 4; ++page)
    cache.publish(sliding_pool, cache.allocate(sliding_pool, limits), {7U + page});
  for (const PageId page : {2, 0, 3}) cache.release(sliding_pool, page, Retention::high);
  cache.release(sliding_pool, 1, Retention::low);
  cache.retain(sliding_pool, cache.find(sliding_pool, {7 + 2}));
  cache.release(sliding_pool, 2, Retention::none);

  for (const PageId page : {1, 0, 3, 2, 4}) CHECK(cache.allocate(sliding_pool, limits) == page);
  CHECK(cache.published_bytes() == 0);
}

TEST_CASE("a reservation that fails takes no page") {
  PrefixCache cache(budget_of(8, 3));
  PageTable pages(cache, {.page_tokens = 4, .window = 100, .context = 32}, false);
  grow(pages, counting(6), 6);
  CHECK_FALSE(pages.reserve(20, {}));
  CHECK(cache.used_bytes() == 2 * (global_page_bytes + sliding_page_bytes));
  grow(pages, counting(12), 6);
}

TEST_CASE("a rewind resumes at the best point whose window is held") {
  PrefixCache cache(budget_of(100, 100));
  PageTable pages(cache, {.page_tokens = 4, .window = 10, .context = 400}, false);
  for (const int checkpoint : {50, 150, 250}) {
    pages.hold_checkpoint(checkpoint);
    grow(pages, counting(checkpoint + 90), 7);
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

TEST_CASE("a rewind into a page that another sequence shares stops at the page's start") {
  const PageGeometry geometry = {.page_tokens = 4, .window = 10, .context = 400};
  PrefixCache cache(budget_of(100, 100));
  PageTable first(cache, geometry, true);
  first.hold_checkpoint(16);
  grow(first, counting(21), 7);
  PageTable second(cache, geometry, true);
  second.match_prefix(counting(16));
  REQUIRE(second.size() == 16);

  first.rewind(18);
  CHECK(first.size() == 18);
  CHECK(cached_size(cache, geometry, counting(21)) == 16);
  first.rewind(15);
  CHECK(first.size() == 12);
  CHECK(cached_size(cache, geometry, counting(21)) == 16);
}

TEST_CASE("the windows of checkpoints outlast the other sliding pages") {
  const PageGeometry geometry = {.page_tokens = 4, .window = 8, .context = 400};
  PrefixCache cache(budget_of(100, 12));
  const bool caches_released_pages = GENERATE(false, true);
  {
    PageTable pages(cache, geometry, caches_released_pages);
    pages.set_checkpoints({42});
    grow(pages, counting(200), 4);
  }
  const auto cached = [&](int size) { return cached_size(cache, geometry, counting(size)); };
  CHECK(cached(200) == (caches_released_pages ? 200 : 0));
  CHECK(cached(120) == (caches_released_pages ? 40 : 0));
  CHECK(cached(39) == (caches_released_pages ? 36 : 0));
  CHECK(cached_size(cache, geometry, counting(200, 1)) == 0);
}

/// Sequences of few distinct tokens, which therefore share many pages. Each position's cell holds
/// the tokens up to it, as its keys and values depend on them all.
class Simulation {
 public:
  Simulation(const PageGeometry& geometry, int batch, int num_sequences)
      : geometry_(geometry),
        batch_(batch),
        cache_(budget_of(num_sequences * geometry.max_pages(global_pool, batch),
                         num_sequences * geometry.max_pages(sliding_pool, batch))) {
    for (int i = 0; i < num_sequences; ++i) sequences_.emplace_back(cache_, geometry, i != 1);
  }

  /// Returns whether all was well.
  bool act(std::mt19937& random) {
    const auto below = [&](std::size_t end) { return static_cast<int>(random() % end); };
    Simulated& sequence = *std::next(sequences_.begin(), below(sequences_.size()));
    auto& [pages, tokens] = sequence;
    const int size = pages.size();
    const int choice = below(20);
    if (choice <= 1) {
      const int limit = choice == 0 ? below(size + 1) : std::max(size - below(12), 0);
      pages.rewind(limit);
      std::fill(tokens.begin() + limit, tokens.end(), below(4) / 3);
    } else if (choice == 2) {
      pages.hold_checkpoint(std::min(size + below(40), geometry_.context));
      pages.set_checkpoints({below(geometry_.context)});
    } else if (choice <= 5) {
      pages.match_prefix(tokens);
      num_resumed += pages.size() - size;
    } else if (!extend(sequence, std::min(size + 1 + below(batch_), geometry_.context))) {
      return false;
    }
    return std::ranges::all_of(sequences_, [&](Simulated& each) { return sees_its_own(each); });
  }

  bool leaks_once_all_end() {
    sequences_.clear();
    return cache_.used_bytes() != cache_.published_bytes();
  }

  int num_resumed = 0;

 private:
  struct Simulated {
    Simulated(PrefixCache& cache, const PageGeometry& geometry, bool caches_released_pages)
        : pages(cache, geometry, caches_released_pages), tokens(geometry.context) {}

    PageTable pages;
    std::vector<Token> tokens;
  };

  std::vector<Token>& cell(const Simulated& sequence, int pool, int position) {
    return memory_[{pool, sequence.pages.tables()[pool][position / geometry_.page_tokens],
                    position % geometry_.page_tokens}];
  }

  bool extend(Simulated& sequence, int end) {
    auto& [pages, tokens] = sequence;
    if (!pages.reserve(end, {})) return false;
    for (int position = pages.size(); position < end; ++position) {
      for (const int pool : {global_pool, sliding_pool})
        cell(sequence, pool, position).assign(tokens.begin(), tokens.begin() + position + 1);
    }
    const bool saw_its_own = sees_its_own(sequence);
    pages.advance(std::span(tokens).first(end));
    return saw_its_own;
  }

  bool sees_its_own(const Simulated& sequence) {
    for (int position = 0; position < sequence.pages.size(); ++position) {
      const auto holds_own = [&](int pool) {
        const std::vector<Token>& found = cell(sequence, pool, position);
        return std::ssize(found) == position + 1 &&
               std::equal(found.begin(), found.end(), sequence.tokens.begin());
      };
      const bool is_in_window = position > sequence.pages.size() - geometry_.window;
      if (!holds_own(global_pool) || (is_in_window && !holds_own(sliding_pool))) return false;
    }
    return true;
  }

  PageGeometry geometry_;
  int batch_;
  PrefixCache cache_;
  std::list<Simulated> sequences_;
  std::map<std::array<int, 3>, std::vector<Token>> memory_;
};

TEST_CASE("under random use, sequences see their own tokens, keep to the plan and leak nothing") {
  int num_resumed = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const PageGeometry geometry = {.page_tokens = 1 << (1 + seed % 3),
                                   .window = 1 + static_cast<int>(random() % 30),
                                   .context = 300,
                                   .held_checkpoints = static_cast<int>(random() % 3)};
    Simulation simulation(geometry, 1 + static_cast<int>(random() % 20), seed % 2 == 0 ? 1 : 3);
    int steps = 0;
    while (steps < 400 && simulation.act(random)) ++steps;
    CHECK(steps == 400);
    CHECK_FALSE(simulation.leaks_once_all_end());
    num_resumed += simulation.num_resumed;
  }
  CHECK(num_resumed > 1000);
}

}  // namespace
}  // namespace carat::test
