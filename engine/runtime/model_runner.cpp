#include "engine/runtime/model_runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "kernels/cpu/system.h"

namespace carat {
namespace {

int candidates_per_output(const Chunk& chunk) {
  return chunk.num_outputs > 0 ? static_cast<int>(chunk.candidates.size()) / chunk.num_outputs : 0;
}

/// Calls `visit` with each of a pool's caches and its part of `rows`.
template <typename Byte, typename Visit>
void for_each_slice(const kernels::Program& program, int pool, std::span<Byte> rows,
                    const Visit& visit) {
  if (rows.empty()) return;
  const std::size_t tokens = rows.size() * program.page_tokens / program.page_bytes(pool);
  for (int index = 0; index < std::ssize(program.caches); ++index) {
    const kernels::Cache& cache = program.caches[index];
    if (cache.pool != pool) continue;
    const std::size_t bytes = tokens * cache.heads * cache.token_bytes();
    visit(index, rows.first(bytes));
    rows = rows.subspan(bytes);
  }
}

}  // namespace

ModelRunner::ModelRunner(PlacementOption placement)
    : placement_(std::move(placement)),
      prefix_cache_(placement_.budget),
      backend_(placement_.make_backend()),
      description_(backend_->description()),
      hidden_(host_memory()) {
  rows_.reserve(graph().program.max_rows);

  const MappedWeights& mapped = placement_.mapped;
  for (const auto& tensor : mapped.uploaded) kernels::cpu::unmap(tensor);
  for (const auto& table : mapped.lazy) kernels::cpu::read_no_more_than_touched(table);
  // Weights that exceed the memory would only push each other out again.
  if (info().host_memory.resident >= placement_.machine.host.bytes) return;
  for (const auto& tensor : mapped.resident) kernels::cpu::read_now(tensor);
}

void ModelRunner::run(std::span<Chunk* const> chunks) {
  // A batch yields either top-k candidates or whole rows of logits. If both are wanted, the rows
  // get batches of their own, so that copying them does not slow the others down.
  const bool has_top_k =
      std::ranges::any_of(chunks, [](const Chunk* chunk) { return !chunk->candidates.empty(); });
  chunks_.clear();
  for (const bool goes_apart : {false, true}) {
    BatchBudget left = batch_budget();
    int pages = 0;
    for (Chunk* chunk : chunks) {
      if (chunk->size() == 0 || (has_top_k && !chunk->logits.empty()) != goes_apart) continue;
      if (chunk->size() > left.rows || chunk->num_outputs > left.num_outputs ||
          (device_pages() > 0 && pages + sliding_pages(*chunk) > device_pages())) {
        run_batch();
        left = batch_budget();
        pages = 0;
      }
      chunks_.push_back(chunk);
      pages += sliding_pages(*chunk);
      left.rows -= chunk->size();
      left.num_outputs -= chunk->num_outputs;
    }
    run_batch();
  }
}

void ModelRunner::read_page(int pool, PageId id, int first, std::span<std::byte> rows) {
  for_each_slice(graph().program, pool, rows, [&](int cache, std::span<std::byte> part) {
    backend_->read_cache({cache, id, first}, part);
  });
}

void ModelRunner::write_page(int pool, PageId id, int first, std::span<const std::byte> rows) {
  for_each_slice(graph().program, pool, rows, [&](int cache, std::span<const std::byte> part) {
    backend_->write_cache({cache, id, first}, part);
  });
}

/// Returns how many sliding-window pages the chunk attends to.
int ModelRunner::sliding_pages(const Chunk& chunk) const {
  const int first = std::max(chunk.position - geometry().window + 1, 0);
  return geometry().pages_for(chunk.end()) - first / geometry().page_tokens;
}

void ModelRunner::run_batch() {
  if (chunks_.empty()) return;
  const auto start = std::chrono::steady_clock::now();
  const Pass pass = chunks_.front()->pass;
  const kernels::Batch batch = assemble_batch();
  const int entry = graph().program.entries[static_cast<int>(pass)];
  for (int stage = entry; stage < graph().program.end_of_pass(entry); ++stage)
    backend_->run(batch, stage);
  read_outputs(batch.num_outputs);
  chunks_.clear();

  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  costs_[static_cast<int>(pass)].record(static_cast<int>(rows_.size()), batch.num_outputs,
                                        time.count());
  if (pass == Pass::model) ++num_batches_;
}

/// The rows that have outputs come first, so that the last layers can run on those alone.
kernels::Batch ModelRunner::assemble_batch() {
  rows_.clear();
  tables_.clear();
  kernels::Batch batch;
  for (int i = 0; i < std::ssize(chunks_); ++i) {
    const Chunk& chunk = *chunks_[i];
    add_rows(i, chunk.size() - chunk.num_outputs, chunk.size());
    tables_.push_back(chunk.tables);
    batch.num_outputs += chunk.num_outputs;
    batch.candidates = std::max(batch.candidates, candidates_per_output(chunk));
  }
  for (int i = 0; i < std::ssize(chunks_); ++i)
    add_rows(i, 0, chunks_[i]->size() - chunks_[i]->num_outputs);
  batch.rows = rows_;
  batch.sequences = tables_;
  return batch;
}

void ModelRunner::add_rows(int sequence, int first, int end) {
  const Chunk& chunk = *chunks_[sequence];
  const int end_embedding =
      chunk.first_embedding + static_cast<int>(chunk.embeddings.size()) / ports().embeddings.width;
  for (int i = first; i < end; ++i) {
    const bool has_embedding = i >= chunk.first_embedding && i < end_embedding;
    if (has_embedding && i == chunk.first_embedding)
      backend_->write(ports().embeddings, static_cast<int>(rows_.size()), chunk.embeddings);
    // The MTP drafter's token is not in the KV cache. An image's may see the rest of the image.
    const int last_visible = chunk.pass == Pass::assistant       ? i - 1
                             : has_embedding && !chunk.is_causal ? end_embedding - 1
                                                                 : i;
    rows_.push_back({chunk.tokens[i], chunk.position + i, chunk.position + last_visible, sequence});
  }
}

void ModelRunner::read_outputs(int num_outputs) {
  const int width = ports().hidden.width;
  if (std::ranges::any_of(chunks_, [](const Chunk* chunk) { return !chunk->hidden.empty(); })) {
    hidden_.resize(num_outputs * width);
    backend_->read(ports().hidden, 0, hidden_);
  }

  int row = 0;
  for (Chunk* chunk : chunks_) {
    if (!chunk->logits.empty()) backend_->read(ports().logits, row, chunk->logits);
    if (!chunk->hidden.empty())
      std::copy_n(&hidden_[row * width], chunk->hidden.size(), chunk->hidden.begin());
    const int count = candidates_per_output(*chunk);
    for (int i = 0; count > 0 && i < chunk->num_outputs; ++i)
      std::copy_n(backend_->candidates(row + i).begin(), count, &chunk->candidates[i * count]);
    chunk->is_known_finite = backend_->logits_known_finite();
    row += chunk->num_outputs;
  }
}

}  // namespace carat
