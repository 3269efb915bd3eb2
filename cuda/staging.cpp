#include "cuda/staging.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "carat/error.h"
#include "cuda/geometry.h"

namespace carat::cuda {
namespace {

/// Two million tokens in pages of 64. A batch that sees more makes the buffers grow.
constexpr std::size_t expected_pages = 32768;

/// A slab has the fewest frames that make 4 MiB or more and waste less than 0.5% of it.
int frames_per_slab(std::size_t page_bytes) {
  for (std::size_t frames = 1; page_bytes > 0; ++frames) {
    const std::size_t bytes = frames * page_bytes;
    if (bytes >= 4 << 20 && allocated_bytes(bytes) - bytes < bytes / 200)
      return static_cast<int>(frames);
  }
  return 1;
}

std::size_t aligned(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

/// Rounds up in steps of a quarter or less, so that a growing sequence seldom needs a new plan.
int coarse_keys(int keys) {
  if (keys <= pass_keys) return pass_keys;
  return round_up(keys,
                  std::max(128, static_cast<int>(std::bit_floor(static_cast<unsigned>(keys))) / 4));
}

BatchShape shape_of(const kernels::Program& program, const kernels::Batch& batch, int entry) {
  BatchShape shape{entry, batch.count(kernels::Rows::all), batch.num_outputs, batch.candidates};
  int runs = 0;
  const kernels::Row* previous = nullptr;
  for (const kernels::Row& row : batch.rows) {
    runs += previous == nullptr || row.sequence != previous->sequence ||
            row.position != previous->position + 1;
    previous = &row;
    for (int pool = 0; pool < std::ssize(program.pools); ++pool) {
      const int window = program.pools[pool].window;
      const int hidden = window > 0 ? std::max(0, row.position + 1 - window - (key_run - 1)) : 0;
      const int keys = row.last_visible_in(program.pools[pool]) + 1 - hidden;
      shape.keys[pool] = std::max(shape.keys[pool], coarse_keys(keys));
    }
  }
  shape.in_runs = 4 * runs <= shape.rows;
  return shape;
}

}  // namespace

PagePool::PagePool(std::size_t page_bytes, int most_frames)
    : page_bytes_(page_bytes),
      most_frames_(most_frames),
      slab_frames_(frames_per_slab(page_bytes)) {}

void PagePool::pin(kernels::PageId page, std::uint64_t batch) {
  if (page >= std::ssize(pages_)) pages_.resize(page + 1);
  pages_[page].last_batch = batch;
}

std::byte* PagePool::address(kernels::PageId id, cudaStream_t stream) {
  Page& page = pages_[id];
  if (page_bytes_ == 0) return nullptr;  // the pool's caches are all on another device
  if (page.frame == nullptr) page.frame = take_frame(page.last_batch, stream);
  if (page.swapped) {
    copy_to_device(page.frame, page.swapped.get(), page_bytes_, stream);
    synchronise(stream);
    page.swapped.reset();
  }
  return page.frame;
}

std::byte* PagePool::locate(kernels::PageId id) {
  if (id >= std::ssize(pages_)) pages_.resize(id + 1);
  Page& page = pages_[id];
  if (page.frame == nullptr && !page.swapped) {
    if (has_unused_frame()) {
      page.frame = take_unused_frame();
    } else {
      page.swapped = std::make_unique<std::byte[]>(page_bytes_);
    }
  }
  return page.swapped ? page.swapped.get() : page.frame;
}

std::byte* PagePool::take_unused_frame() {
  if (num_frames_ % slab_frames_ == 0)
    slabs_.push_back(allocate_device(slab_frames_ * page_bytes_, "the KV cache"));
  return slabs_.back().get() + num_frames_++ % slab_frames_ * page_bytes_;
}

std::byte* PagePool::take_frame(std::uint64_t batch, cudaStream_t stream) {
  if (has_unused_frame()) return take_unused_frame();
  const auto age = [&](const Page& page) {
    return page.frame != nullptr ? batch - page.last_batch : 0;
  };
  Page& oldest = *std::ranges::max_element(pages_, {}, age);
  if (age(oldest) == 0) throw Error("a batch attends to more KV pages than the GPU has room for");
  std::unique_ptr<std::byte[]> copy(new std::byte[page_bytes_]);
  check(cudaMemcpyAsync(copy.get(), oldest.frame, page_bytes_, cudaMemcpyDeviceToHost, stream),
        "swapping out a KV page");
  synchronise(stream);
  oldest.swapped = std::move(copy);
  return std::exchange(oldest.frame, nullptr);
}

Staging::Staging(const kernels::Program& program, int threads)
    : program_(program),
      threads_(threads),
      gather_ops_(program.stage_count()),
      gather_offsets_(program.ops.size()) {
  for (int index = 0, entry = 0; index < std::ssize(program.ops); ++index) {
    const kernels::Op& op = program.ops[index];
    if (program.is_entry(op.stage)) entry = op.stage;
    if (std::holds_alternative<kernels::Gather>(op.kind)) gather_ops_[entry].push_back(index);
  }
  for (int pool = 0; pool < std::ssize(program.pools); ++pool) {
    pools_.emplace_back(program.page_bytes(pool), program.pools[pool].device_pages);
  }
  addresses_.reserve(expected_pages);
  reserve(device_bytes(program));
}

std::size_t Staging::device_bytes(const kernels::Program& program) {
  std::size_t bytes =
      aligned(program.max_rows * sizeof(DeviceRow)) + expected_pages * sizeof(void*);
  for (const kernels::Op& op : program.ops) {
    if (const auto* gather = std::get_if<kernels::Gather>(&op.kind)) {
      bytes += aligned(program.capacity(op.rows) * gather->table.row_bytes());
    }
  }
  return bytes;
}

std::size_t Staging::unused_slab_bytes(const kernels::Program& program) {
  std::size_t bytes = 0;
  for (int pool = 0; pool < std::ssize(program.pools); ++pool)
    bytes += (frames_per_slab(program.page_bytes(pool)) - 1) * program.page_bytes(pool);
  return bytes;
}

void Staging::reserve(std::size_t bytes) {
  if (bytes <= capacity_) return;
  bytes += capacity_ / 4;
  // The new buffers are made before the old go, so they differ in address and failure is harmless.
  StagingMemory host = allocate_staging(bytes);
  device_ = allocate_device(bytes, "batches");
  host_ = std::move(host);
  capacity_ = bytes;
}

BatchShape Staging::upload(const kernels::Batch& batch, int entry, cudaStream_t stream) {
  list_pages(batch, stream);
  pages_offset_ = aligned(batch.rows.size() * sizeof(DeviceRow));
  for (const int index : gather_ops_[entry]) {
    const kernels::Op& op = program_.ops[index];
    const std::size_t row_bytes = std::get<kernels::Gather>(op.kind).table.row_bytes();
    gather_offsets_[index] = pages_offset_;
    pages_offset_ += aligned(batch.count(op.rows) * row_bytes);
  }
  const std::size_t bytes = pages_offset_ + addresses_.size() * sizeof(void*);
  reserve(bytes);

  auto* staged = reinterpret_cast<DeviceRow*>(host_.get());
  for (const kernels::Row& row : batch.rows) {
    *staged = {row.position, {}, row.sequence, row.token >= 0, {}};
    for (int pool = 0; pool < std::ssize(pools_); ++pool) {
      staged->last_visible[pool] = row.last_visible_in(program_.pools[pool]);
      staged->table[pool] = reaches_[row.sequence][pool].table;
    }
    ++staged;
  }
  copy_table_rows(batch, entry);
  std::ranges::copy(addresses_, reinterpret_cast<std::byte**>(host_.get() + pages_offset_));
  copy_to_device(device_.get(), host_.get(), bytes, stream);
  return shape_of(program_, batch, entry);
}

void Staging::with_page(int pool, kernels::PageId page,
                        const std::function<void(std::byte*)>& use) {
  const std::scoped_lock lock(pages_mutex_);
  use(pools_[pool].locate(page));
}

void Staging::list_pages(const kernels::Batch& batch, cudaStream_t stream) {
  constexpr Reach none{std::numeric_limits<int>::max(), -1, 0};
  reaches_.assign(batch.sequences.size(), {none, none});
  for (const kernels::Row& row : batch.rows) {
    if (row.sequence >= std::ssize(reaches_)) reaches_.resize(row.sequence + 1, {none, none});
    for (int pool = 0; pool < std::ssize(pools_); ++pool) {
      const int window = program_.pools[pool].window;
      const int first = key_splits(row.position, row.last_visible, window, 1).first;
      Reach& reach = reaches_[row.sequence][pool];
      reach.first_page = std::min(reach.first_page, first / program_.page_tokens);
      reach.last_page = std::max(reach.last_page, row.last_visible / program_.page_tokens);
    }
  }

  const auto for_each_page = [&](const auto& visit) {
    for (int sequence = 0; sequence < std::ssize(batch.sequences); ++sequence) {
      for (int pool = 0; pool < std::ssize(pools_); ++pool) {
        const std::span<const kernels::PageId> table = batch.sequences[sequence][pool];
        Reach& reach = reaches_[sequence][pool];
        reach.table = static_cast<int>(addresses_.size()) - reach.first_page;
        for (int index = reach.first_page; !table.empty() && index <= reach.last_page; ++index)
          visit(pools_[pool], table[index]);
      }
    }
  };
  const std::scoped_lock lock(pages_mutex_);
  ++num_batches_;
  addresses_.clear();
  for_each_page([&](PagePool& pool, kernels::PageId page) {
    if (page != kernels::no_page) pool.pin(page, num_batches_);
  });
  for_each_page([&](PagePool& pool, kernels::PageId page) {
    addresses_.push_back(page == kernels::no_page ? nullptr : pool.address(page, stream));
  });
}

void Staging::copy_table_rows(const kernels::Batch& batch, int entry) {
  for (const int index : gather_ops_[entry]) {
    const kernels::Op& op = program_.ops[index];
    const auto& gather = std::get<kernels::Gather>(op.kind);
    const kernels::Matrix& table = gather.table;
    std::byte* const to = host_.get() + gather_offsets_[index];
    const int rows = batch.count(op.rows);
    const std::size_t row_bytes = table.row_bytes();
    // Most of the time goes to page faults in the mapped file, which threads can take side by side.
#pragma omp parallel for if (rows >= 32) num_threads(std::min(threads_, 8))
    for (int row = 0; row < rows; ++row) {
      const int token = batch.rows[row].token;
      std::memcpy(to + row * row_bytes, table.row(token >= 0 ? token : gather.stand_in.value_or(0)),
                  row_bytes);
    }
  }
}

}  // namespace carat::cuda
