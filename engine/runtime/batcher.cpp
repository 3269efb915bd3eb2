#include "engine/runtime/batcher.h"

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
  int num_outputs = 0;
  bool logits = false;
  bool candidates = false;
  bool model = false;
  bool assistant = false;

  Demand with(std::span<const Chunk> chunks) const {
    Demand sum = *this;
    for (const Chunk& chunk : chunks) {
      sum.rows += static_cast<int>(chunk.tokens.size());
      sum.num_outputs += chunk.num_outputs;
      sum.logits |= !chunk.logits.empty();
      sum.candidates |= !chunk.candidates.empty();
      if (!chunk.tokens.empty()) (chunk.pass == Pass::model ? sum.model : sum.assistant) = true;
    }
    return sum;
  }

  bool fits(Room room) const {
    return rows <= room.rows && num_outputs <= room.num_outputs && !(logits && candidates) &&
           !(model && assistant);
  }
};

int candidates_for_each(const Chunk& chunk) {
  return chunk.num_outputs > 0 ? static_cast<int>(chunk.candidates.size()) / chunk.num_outputs : 0;
}

}  // namespace

Batcher::Batcher(const Graph& graph, std::unique_ptr<kernels::Backend> backend)
    : graph_(graph),
      backend_(std::move(backend)),
      description_(backend_->description()),
      hidden_(host_memory()) {
  rows_.reserve(graph.program.max_rows);
  admitted_.reserve(room().rows);
}

StepCosts Batcher::costs(Pass pass) {
  const std::scoped_lock lock(mutex_);
  return costs_[static_cast<int>(pass)];
}

bool Batcher::compute(std::span<const Chunk> chunks) {
  const Demand demand = Demand().with(chunks);
  if (demand.rows == 0) return true;

  Request request{chunks};
  std::unique_lock lock(mutex_);
  // Drafts are brief. Going first, they let their threads catch up with those that wait for a step.
  waiting_.insert(demand.assistant ? waiting_.begin() : waiting_.end(), &request);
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
  const Clock::time_point start = Clock::now();
  std::exception_ptr failure;
  try {
    run();
  } catch (...) {
    failure = std::current_exception();
  }
  const std::chrono::duration<double> time = Clock::now() - start;
  lock.lock();

  if (!failure) {
    const Demand done = Demand().with(chunks_);
    costs_[static_cast<int>(chunks_.front().pass)].record(
        done.rows, done.num_outputs, static_cast<int>(chunks_.size()), time.count());
  }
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

// The first request always gets in, so none starves.
void Batcher::admit() {
  admitted_.clear();
  Demand demand;
  for (Request*& request : waiting_) {
    const Demand more = demand.with(request->chunks);
    if (!admitted_.empty() && !more.fits(room())) continue;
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
  const kernels::Batch batch = assemble();
  const int entry = graph_.program.entries[static_cast<int>(chunks_.front().pass)];
  for (int stage = entry; stage < graph_.program.end_of_pass(entry); ++stage)
    backend_->run(batch, stage);
  deliver(batch.num_outputs);
}

kernels::Batch Batcher::assemble() {
  rows_.clear();
  tables_.clear();
  kernels::Batch batch;
  for (int i = 0; i < std::ssize(chunks_); ++i) {
    const Chunk& chunk = chunks_[i];
    const auto size = static_cast<int>(chunk.tokens.size());
    add_rows(i, size - chunk.num_outputs, size);
    tables_.push_back(chunk.tables);
    batch.num_outputs += chunk.num_outputs;
    batch.candidates = std::max(batch.candidates, candidates_for_each(chunk));
  }
  for (int i = 0; i < std::ssize(chunks_); ++i)
    add_rows(i, 0, static_cast<int>(chunks_[i].tokens.size()) - chunks_[i].num_outputs);
  batch.rows = rows_;
  batch.sequences = tables_;
  return batch;
}

void Batcher::add_rows(int sequence, int first, int end) {
  const Chunk& chunk = chunks_[sequence];
  const int end_vector =
      chunk.first_vector + static_cast<int>(chunk.vectors.size()) / ports().vectors.width;
  for (int i = first; i < end; ++i) {
    const bool has_vector = i >= chunk.first_vector && i < end_vector;
    if (has_vector && i == chunk.first_vector)
      backend_->write(ports().vectors, static_cast<int>(rows_.size()), chunk.vectors);
    // An assistant's token is not in the cache; an image's may see the rest of the image.
    const int last_visible = chunk.pass == Pass::assistant ? i - 1
                             : has_vector                  ? end_vector - 1
                                                           : i;
    rows_.push_back({chunk.tokens[i], chunk.position + i, chunk.position + last_visible, sequence});
  }
}

void Batcher::deliver(int num_outputs) {
  const int width = ports().hidden.width;
  if (!std::ranges::all_of(chunks_, [](const Chunk& chunk) { return chunk.hidden.empty(); })) {
    hidden_.resize(num_outputs * width);
    backend_->read(ports().hidden, 0, hidden_);
  }

  int row = 0;
  for (const Chunk& chunk : chunks_) {
    if (!chunk.logits.empty()) backend_->read(ports().logits, row, chunk.logits);
    if (!chunk.hidden.empty())
      std::copy_n(&hidden_[row * width], chunk.hidden.size(), chunk.hidden.begin());
    const int count = candidates_for_each(chunk);
    for (int i = 0; count > 0 && i < chunk.num_outputs; ++i)
      std::copy_n(backend_->candidates(row + i).begin(), count, &chunk.candidates[i * count]);
    row += chunk.num_outputs;
  }
}

}  // namespace carat
