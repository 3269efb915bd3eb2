#include "engine/batcher.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace carat {
namespace {

// Threads that shared a batch come back within the time it takes to wake, sample and print. If the
// first to return went ahead alone, they would settle into two alternating half batches.
constexpr std::chrono::microseconds straggler_patience(500);

/// What some chunks take of a batch.
struct Demand {
  int rows = 0;
  int wanted = 0;
  bool logits = false;
  bool candidates = false;

  Demand with(std::span<const Chunk> chunks) const {
    Demand sum = *this;
    for (const Chunk& chunk : chunks) {
      sum.rows += static_cast<int>(chunk.tokens.size());
      sum.wanted += chunk.wanted;
      sum.logits |= !chunk.logits.empty();
      sum.candidates |= !chunk.candidates.empty();
    }
    return sum;
  }

  bool fits(Room room) const {
    return rows <= room.rows && wanted <= room.wanted && !(logits && candidates);
  }
};

}  // namespace

Batcher::Batcher(const Graph& graph, std::unique_ptr<kernels::Backend> backend)
    : graph_(graph), backend_(std::move(backend)), description_(backend_->description()) {
  rows_.reserve(room().rows);
  admitted_.reserve(room().rows);
}

bool Batcher::compute(std::span<const Chunk> chunks) {
  Request request{chunks};
  std::unique_lock lock(mutex_);
  waiting_.push_back(&request);
  if (waiting_.size() >= expected_requests_) arrived_.notify_one();
  while (!request.done) {
    if (has_leader_) {
      finished_.wait(lock);
    } else {
      lead(lock);
    }
  }
  if (request.failure) std::rethrow_exception(request.failure);
  return request.known_finite;
}

void Batcher::lead(std::unique_lock<std::mutex>& lock) {
  has_leader_ = true;
  arrived_.wait_until(lock, expected_by_, [&] { return waiting_.size() >= expected_requests_; });
  admit();

  lock.unlock();
  std::exception_ptr failure;
  try {
    run();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();

  for (Request* request : admitted_) {
    request->done = true;
    request->known_finite = backend_->logits_known_finite();
    request->failure = failure;
  }
  expected_requests_ = admitted_.size() + waiting_.size();
  expected_by_ = Clock::now() + straggler_patience;
  has_leader_ = false;
  finished_.notify_all();
}

// The oldest request always fits, so none starves.
void Batcher::admit() {
  admitted_.clear();
  Demand demand;
  for (Request*& request : waiting_) {
    const Demand more = demand.with(request->chunks);
    if (!more.fits(room())) continue;
    demand = more;
    admitted_.push_back(std::exchange(request, nullptr));
  }
  std::erase(waiting_, nullptr);
}

void Batcher::run() {
  chunks_.clear();
  for (const Request* request : admitted_) {
    std::ranges::copy_if(request->chunks, std::back_inserter(chunks_),
                         [](const Chunk& chunk) { return !chunk.tokens.empty(); });
  }
  backend_->run(assemble(), 0);
  deliver();
}

kernels::Batch Batcher::assemble() {
  rows_.clear();
  tables_.clear();
  const auto add_rows = [&](int sequence, int first, int end) {
    const Chunk& chunk = chunks_[sequence];
    for (int i = first; i < end; ++i)
      rows_.push_back({chunk.tokens[i], chunk.position + i, chunk.position + i, sequence});
  };

  kernels::Batch batch;
  for (int i = 0; i < std::ssize(chunks_); ++i) {
    const Chunk& chunk = chunks_[i];
    const auto size = static_cast<int>(chunk.tokens.size());
    add_rows(i, size - chunk.wanted, size);
    tables_.push_back(chunk.tables);
    batch.wanted += chunk.wanted;
    batch.candidates = std::max(batch.candidates, static_cast<int>(chunk.candidates.size()));
  }
  for (int i = 0; i < std::ssize(chunks_); ++i)
    add_rows(i, 0, static_cast<int>(chunks_[i].tokens.size()) - chunks_[i].wanted);
  batch.rows = rows_;
  batch.sequences = tables_;
  return batch;
}

void Batcher::deliver() {
  int row = 0;
  for (const Chunk& chunk : chunks_) {
    if (!chunk.logits.empty()) backend_->read(graph_.logits, row, chunk.logits);
    if (!chunk.candidates.empty()) {
      std::copy_n(backend_->candidates(row).begin(), chunk.candidates.size(),
                  chunk.candidates.begin());
    }
    row += chunk.wanted;
  }
}

}  // namespace carat
