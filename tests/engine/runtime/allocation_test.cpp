// A program of its own, as it replaces operator new.
#include <atomic>
#include <cstdlib>
#include <list>
#include <new>

#include "tests/engine/each_target.h"

namespace {
std::atomic<long> allocations = 0;
}

// Not inlined, or GCC takes the free of a new for a mismatch.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace carat::test {
namespace {

TEST_CASE("decoding allocates nothing once its pages exist") {
  CARAT_FOR_EACH_TARGET(options);
  Sequence sequence(Model::load(model_path("tiny-e.qat"), options));
  const std::vector<Token> tokens = sample_tokens(200);
  sequence.feed(tokens);

  sequence.rewind(0);
  long before = allocations;
  for (const Token& token : tokens) sequence.feed({&token, 1});
  const long in_feeds = allocations - before;

  long after = 0;
  int count = 0;
  sequence.generate(std::span(tokens).first(10), {{.temperature = 0}, 150}, [&](Token) {
    (++count == 1 ? before : after) = allocations;
    return true;
  });
  CHECK(in_feeds == 0);
  CHECK(count > 64);
  CHECK(after == before);
}

TEST_CASE("decoding 64 sequences together allocates nothing either") {
  const Model model = Model::load(model_path("tiny-e.qat"), targets().front());
  const std::vector<Token> token = sample_tokens(1);
  std::list<Sequence> sequences;
  std::vector<Sequence::Feed> feeds(64);
  for (Sequence::Feed& feed : feeds) feed = {&sequences.emplace_back(model), token, Logits::top};
  for (int step = 0; step < 2; ++step) Sequence::feed_together(feeds);

  const long before = allocations;
  for (int step = 0; step < 2; ++step) Sequence::feed_together(feeds);
  const long after = allocations;
  CHECK(after == before);
}

}  // namespace
}  // namespace carat::test
