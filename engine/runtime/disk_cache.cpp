#include "engine/runtime/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/runtime/saved_session.h"

namespace carat {
namespace {

// When the disk is this many prompts behind, their pages will be gone before it gets to more.
constexpr std::size_t max_write_backlog = 64;
constexpr int max_load_attempts = 4;

/// A reference to a page for as long as it is being copied, or to no page.
class PageReference {
 public:
  /// Takes the page that is published under the digest, if there is one.
  PageReference(PrefixCache& cache, int pool, const Digest& digest) : cache_(cache), pool_(pool) {
    const std::scoped_lock lock(cache.mutex);
    id_ = cache.find(pool, digest);
    if (*this) cache.retain(pool, id_);
  }

  /// Takes a new page, if there is room.
  PageReference(PrefixCache& cache, int pool, PageLimits limits) : cache_(cache), pool_(pool) {
    const std::scoped_lock lock(cache.mutex);
    id_ = cache.allocate(pool, limits);
  }

  PageReference(const PageReference&) = delete;
  PageReference& operator=(const PageReference&) = delete;

  ~PageReference() {
    const std::scoped_lock lock(cache_.mutex);
    if (*this) cache_.release(pool_, id_, retention_);
  }

  explicit operator bool() const { return id_ != kernels::no_page; }
  PageId id() const { return id_; }

  /// Leaves the page in the prefix cache.
  void publish(const Digest& digest) {
    const std::scoped_lock lock(cache_.mutex);
    cache_.publish(pool_, id_, digest);
    retention_ = Retention::high;
  }

 private:
  PrefixCache& cache_;
  int pool_;
  PageId id_ = kernels::no_page;
  Retention retention_ = Retention::none;
};

/// A page was evicted before its turn to be written.
struct PageEvicted {};

/// An attachment's tokens mean nothing to another process, so a prompt is cached up to the first.
std::span<const Token> before_media(std::span<const Token> tokens) {
  return {tokens.begin(), std::ranges::find_if(tokens, is_media_token)};
}

const PageGeometry& paged_geometry(const ModelRunner& runner) {
  if (runner.geometry().page_tokens == block_tokens) return runner.geometry();
  throw Error("cache_dir: an unpaged model shares no prefix");
}

}  // namespace

void TaskThread::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  task_posted_.notify_one();
}

std::size_t TaskThread::backlog() const {
  const std::scoped_lock lock(mutex_);
  return tasks_.size();
}

void TaskThread::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!task_posted_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

/// The full pages of a prompt, and where each can be found at the moment.
class DiskCache::Prompt {
 public:
  Prompt(DiskCache& owner, std::span<const Token> tokens)
      : geometry_(owner.model_.runner().geometry()),
        memory_(owner.model_.runner().prefix_cache()),
        folder_(owner.folder_) {
    geometry_.hash_pages(tokens, digests_);
  }

  const Digest& digest(KvBlock block) const { return digests_[block.number]; }

  bool is_in_memory(KvBlock block) const {
    const std::scoped_lock lock(memory_.mutex);
    return memory_.find(block.pool, digest(block)) != kernels::no_page;
  }

  std::optional<CacheFolder::Place> on_disk(KvBlock block) const {
    return folder_.find(block.pool, digest(block));
  }

  bool is_cached(KvBlock block) const { return is_in_memory(block) || on_disk(block); }

  /// Returns how many leading tokens have their global pages in memory or on disk.
  int num_cached() const {
    int page = 0;
    while (page < std::ssize(digests_) && is_cached({global_pool, page})) ++page;
    return page * block_tokens;
  }

  int resume_point(int limit) const {
    return geometry_.last_resume_point(limit, [&](int page) {
      return is_cached({sliding_pool, page});
    });
  }

  /// Returns the blocks with which computing resumes at `end`. The last come first, so that they
  /// are the least recently used once all have been copied.
  std::vector<KvBlock> blocks_up_to(int end) const {
    std::vector<KvBlock> blocks;
    for (int page = end / block_tokens - 1; page >= 0; --page) {
      blocks.push_back({global_pool, page});
      if (page >= geometry_.first_kept_page(end)) blocks.push_back({sliding_pool, page});
    }
    return blocks;
  }

 private:
  const PageGeometry& geometry_;
  const PrefixCache& memory_;
  const CacheFolder& folder_;
  std::vector<Digest> digests_;
};

DiskCache::DiskCache(LoadedModel& model, const std::filesystem::path& folder, std::uint64_t budget,
                     std::size_t memory_bytes)
    : model_(model),
      limits_{memory_bytes, memory_bytes},
      folder_(folder, budget, cache_origin(model), paged_geometry(model.runner()),
              [this](const DamagedFile& damage) {
                notify(damage,
                       "it has been removed, and its part of a prompt will be computed again");
              }) {}

void DiskCache::notify(const std::exception& error, std::string_view consequence) const noexcept {
  try {
    model_.notify(fmt::format("{}; {}", error.what(), consequence));
  } catch (...) {
    // There is no caller on this thread to receive it.
  }
}

void DiskCache::load(SequenceState& sequence, const std::stop_token& stop,
                     std::function<void()> on_done) {
  reader_.post([this, &sequence, stop, on_done = std::move(on_done)] {
    try {
      // Without a file that proves damaged or gone, a shorter prefix may still be there.
      for (int attempt = 0; attempt < max_load_attempts && !stop.stop_requested(); ++attempt) {
        if (load_now(sequence, stop) != Outcome::file_lost) break;
      }
    } catch (const std::exception& error) {
      notify(error, "the prompt will be computed again");
    }
    on_done();
  });
}

DiskCache::Outcome DiskCache::load_now(SequenceState& sequence, const std::stop_token& stop) {
  folder_.refresh();
  const Prompt prompt(*this, before_media(sequence.reusable_tokens()));
  const int num_cached = prompt.num_cached();
  const int end = prompt.resume_point(num_cached);
  if (end < num_cached) {
    // It leaves an earlier prompt where no window was kept, and others may do the same.
    std::vector<int> checkpoints = sequence.pages().checkpoints();
    checkpoints.push_back(num_cached);
    sequence.pages().set_checkpoints(std::move(checkpoints));
  }

  std::optional<SessionReader> reader;
  for (const KvBlock block : prompt.blocks_up_to(end)) {
    const Outcome outcome = load_page(block.pool, prompt.digest(block), reader);
    if (outcome != Outcome::done || stop.stop_requested()) return outcome;
  }
  return Outcome::done;
}

/// `reader` is the file that was last read from.
DiskCache::Outcome DiskCache::load_page(int pool, const Digest& digest,
                                        std::optional<SessionReader>& reader) {
  ModelRunner& runner = model_.runner();
  if (PageReference(runner.prefix_cache(), pool, digest)) return Outcome::done;
  const std::optional<CacheFolder::Place> place = folder_.find(pool, digest);
  if (!place) return Outcome::done;

  std::span<const std::byte> rows;
  try {
    if (!reader || reader->path() != place->file)
      reader.emplace(place->file, SessionKind::prefix).read_index();
    if (reader->checksum() != place->checksum)
      throw DamagedFile(fmt::format("{}: the file has been changed", place->file.string()));
    rows = reader->read_block(place->block);
  } catch (const DamagedFile& damage) {
    folder_.discard(place->file, damage);
    return Outcome::file_lost;
  } catch (const Error&) {
    // A good file stays, even if this process is out of descriptors.
    if (std::error_code ignored; exists(place->file, ignored)) throw;
    return Outcome::file_lost;  // another process has made room
  }

  PageReference page(runner.prefix_cache(), pool, limits_);
  if (!page) return Outcome::memory_full;
  runner.write_page(pool, page.id(), 0, rows);
  page.publish(digest);
  return Outcome::done;
}

void DiskCache::store(std::span<const Token> prompt, std::vector<int> checkpoints) {
  prompt = before_media(prompt);
  if (std::ssize(prompt) < block_tokens || writer_.backlog() >= max_write_backlog) return;
  writer_.post([this, tokens = std::vector(prompt.begin(), prompt.end()),
                checkpoints = std::move(checkpoints)] {
    try {
      store_now(tokens, checkpoints);
    } catch (const PageEvicted&) {
      // The next prompt that begins in this way is stored instead.
    } catch (const std::exception& error) {
      if (!std::exchange(has_write_failed_, true))
        notify(error, "prompts are cached in memory only");
    }
  });
}

/// Each checkpoint gets a file of its own, so a system prompt outlasts its conversations.
void DiskCache::store_now(std::span<const Token> tokens, std::vector<int> checkpoints) {
  ModelRunner& runner = model_.runner();
  folder_.refresh();
  const Prompt prompt(*this, tokens);
  const auto fill = [&](KvBlock block, std::span<std::byte> rows) {
    const PageReference page(runner.prefix_cache(), block.pool, prompt.digest(block));
    if (!page) throw PageEvicted();
    runner.read_page(block.pool, page.id(), 0, rows);
  };

  std::vector<std::filesystem::path> used;  // those of the shortest prefix first
  const auto note_files = [&](std::vector<KvBlock> blocks) {
    std::ranges::reverse(blocks);
    for (const KvBlock block : blocks) {
      const std::optional<CacheFolder::Place> place = prompt.on_disk(block);
      if (place && std::ranges::find(used, place->file) == used.end()) used.push_back(place->file);
    }
  };

  const int num_cached = prompt.num_cached();
  checkpoints.push_back(num_cached);
  std::ranges::sort(checkpoints);
  for (const int checkpoint : checkpoints) {
    const int end = std::min(checkpoint, num_cached) / block_tokens * block_tokens;
    if (prompt.resume_point(end) < end) continue;
    const std::vector<KvBlock> blocks = prompt.blocks_up_to(end);
    note_files(blocks);
    CacheIndex index = {.origin = folder_.origin(),
                        .tokens = {tokens.begin(), tokens.begin() + end}};
    for (const KvBlock block : blocks) {
      if (!prompt.on_disk(block) && prompt.is_in_memory(block)) index.blocks.push_back(block);
    }
    if (index.blocks.empty()) continue;
    if (!folder_.add(index, used, fill)) break;
    has_write_failed_ = false;
    note_files(index.blocks);
  }
  CacheFolder::touch(used);
}

}  // namespace carat
