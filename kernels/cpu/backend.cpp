#include "kernels/cpu/backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "carat/error.h"
#include "carat/limits.h"
#include "kernels/cache_rows.h"
#include "kernels/cpu/batch_thread.h"
#include "kernels/cpu/system.h"
#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace carat::kernels::cpu {

#ifdef __x86_64__
namespace {

/// Not every compiler knows this one by name.
bool has_avx_vnni() {
  unsigned features = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 &&
         (features & bit_AVXVNNI) != 0;
}

}  // namespace
#endif

std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  // Every processor with these two has F16C; every one with VNNI and BW has the rest of AVX-512.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw"))
      sets.push_back({"avx512", &avx512_kernels});
    if (has_avx_vnni()) sets.push_back({"avx-vnni", &avx_vnni_kernels});
    sets.push_back({"avx2", &avx2_kernels});
  }
#elif defined(__aarch64__)
  if (has_arm_dot_product()) sets.push_back({"neon", &neon_kernels});
#endif
  sets.push_back({"portable", &portable_kernels});
  return sets;
}

namespace {

using Clock = std::chrono::steady_clock;

/// The order within a tile of the KV cache, which kernels.h describes.
struct StripOrder {
  static_assert(tile_keys == slice_alignment);
  static constexpr std::uint8_t q8_bias = 0;

  static int element(int size, bool is_value, int token, int i) {
    if (!is_value) return (token / strip_width * size + i) * strip_width + token % strip_width;
    return tile_keys * size + (i / strip_width * tile_keys + token) * strip_width + i % strip_width;
  }

  static int scale(int size, bool is_value, int token, int block) {
    return (is_value ? size : 0) + block * tile_keys + token;
  }
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Program& program, const Options& options)
      : program_(program),
        set_(choose_set(options)),
        threads_(choose_threads(options)),
        workspace_(program, *set_.kernels, threads_),
        tables_(program),
        on_op_timed_(options.on_op_timed) {
    for (const Op& op : program.ops) {
      if (const auto* head = std::get_if<LmHead>(&op.kind)) vocabulary_ = head->matrix.rows;
    }
  }

  std::string description() const override {
    return fmt::format("CPU, {}, {} thread{}", set_.name, threads_, threads_ == 1 ? "" : "s");
  }

  void run(const Batch& batch, int stage) override {
    if (program_.is_entry(stage)) reserve_pages(batch);
    candidate_count_ = std::min(batch.candidates, vocabulary_);
    pool_.reset();
    if (on_op_timed_) op_ends_.assign(program_.ops_of(stage).size() + 1, Clock::now());
#pragma omp parallel num_threads(threads_) if (threads_ > 1)
    run_ops(batch, stage, omp_get_thread_num());
    for (std::size_t i = 1; i < op_ends_.size(); ++i) {
      const std::chrono::duration<double> time = op_ends_[i] - op_ends_[i - 1];
      on_op_timed_(program_, program_.ops_of(stage)[i - 1], batch, time.count());
    }
  }

  std::span<const TokenLogit> candidates(int row) const override {
    return {workspace_.candidates + row * max_candidates,
            static_cast<std::size_t>(candidate_count_)};
  }

  void read(Buffer buffer, int first_row, std::span<float> values) override {
    for (int row = 0; row < std::ssize(values) / buffer.width; ++row)
      std::copy_n(workspace_.row(buffer, first_row + row), buffer.width,
                  &values[row * buffer.width]);
  }

  void write(Buffer buffer, int first_row, std::span<const float> values) override {
    for (int row = 0; row < std::ssize(values) / buffer.width; ++row)
      std::copy_n(&values[row * buffer.width], buffer.width,
                  workspace_.row(buffer, first_row + row));
  }

  void read_cache(CacheSlice slice, std::span<std::byte> rows) override {
    tiles_of(slice).read(rows);
  }

  void write_cache(CacheSlice slice, std::span<const std::byte> rows) override {
    tiles_of(slice).write(rows);
  }

 private:
  CacheTiles<StripOrder> tiles_of(CacheSlice slice) {
    const Cache& cache = program_.caches[slice.cache];
    const std::scoped_lock lock(reserving_);
    PagePool& pool = workspace_.pools[cache.pool];
    pool.reserve(slice.page);
    std::byte* const start = pool.page(slice.page) + program_.page_offset(slice.cache);
    return {cache, start + slice.first * cache.token_bytes(),
            program_.page_tokens * cache.token_bytes()};
  }

  /// May throw, so it comes before the threads start.
  void reserve_pages(const Batch& batch) {
    const std::scoped_lock lock(reserving_);
    for (const PageTables& tables : batch.sequences) {
      for (std::size_t pool = 0; pool < workspace_.pools.size(); ++pool) {
        if (!tables[pool].empty()) workspace_.pools[pool].reserve(std::ranges::max(tables[pool]));
      }
    }
  }

  void run_ops(const Batch& batch, int stage, int index) {
    BatchThread thread{.program = program_,
                       .batch = batch,
                       .kernels = *set_.kernels,
                       .workspace = workspace_,
                       .tables = tables_,
                       .scratch = workspace_.threads[index],
                       .pool = PoolThread(pool_, index)};
    if (program_.is_entry(stage) && !program_.caches.empty()) compute_cos_sin(thread);
    std::size_t done = 0;
    for (const Op& op : program_.ops_of(stage)) {
      std::visit([&](const auto& kind) { cpu::run(thread, op, kind); }, op.kind);
      if (on_op_timed_ && index == 0) op_ends_[++done] = Clock::now();
    }
  }

  const Program& program_;
  InstructionSet set_;
  int threads_;
  Workspace workspace_;
  std::mutex reserving_;  ///< is held to reserve KV pages, which never move afterwards
  SparseTables tables_;
  OnOpTimed on_op_timed_;
  std::vector<Clock::time_point> op_ends_;  ///< if ops are timed; the first is the stage's start
  WorkStealingPool pool_{threads_};
  int vocabulary_ = 0;
  int candidate_count_ = 0;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported_sets()) names.push_back(set.name);
  return names;
}

InstructionSet choose_set(const Options& options) {
  for (const InstructionSet& set : supported_sets()) {
    if (options.isa == "auto" || options.isa == set.name) return set;
  }
  throw Error(
      fmt::format("instruction set: expected auto or one that this processor runs ({}), "
                  "found \"{}\"",
                  fmt::join(instruction_sets(), ", "), options.isa));
}

int choose_threads(const Options& options) {
  prepare_for_forks();  // everybody who starts threads comes here first
  if (options.threads < 0 || options.threads > limits::max_threads)
    throw Error(
        fmt::format("threads: expected 0 to {}, found {}", limits::max_threads, options.threads));
  return options.threads > 0 ? options.threads : default_threads(allowed_processors());
}

Footprint footprint(const Program& program, const Options& options) {
  return {
      .weights = multiplied_bytes(program),
      .scratch = Workspace::bytes(program, *choose_set(options).kernels, choose_threads(options))};
}

std::unique_ptr<Backend> make_backend(const Program& program, const Options& options) {
  return std::make_unique<CpuBackend>(program, options);
}

}  // namespace carat::kernels::cpu
