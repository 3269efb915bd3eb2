// All of the kernels library's calls to the operating system.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace carat::kernels::cpu {

/// Page-aligned memory that costs nothing until it is touched.
class LazyMemory {
 public:
  LazyMemory() = default;
  /// Throws Error if the address space is refused.
  explicit LazyMemory(std::size_t bytes);

  std::byte* data() const { return data_.get(); }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_{nullptr, Unmap{0}};
};

/// Starts reading a part of a mapped file, without waiting for it.
void read_soon(std::span<const std::byte> bytes);

/// Has it read now, in large pieces, rather than fault by fault.
void read_now(std::span<const std::byte> bytes);

/// Takes it out of the process's memory, until it is next read.
void unmap(std::span<const std::byte> bytes);

/// Stops a fault in a part of a mapped file from reading its neighbours too.
void read_no_more_than_touched(std::span<const std::byte> bytes);

/// Unmaps what a fault on `bytes` may have mapped of `view`, a read-only view of a file. It can
/// still be read, at the price of another fault. Only Linux does anything.
void unmap_around(std::span<const std::byte> bytes, std::span<const std::byte> view);

/// The machine's memory, or the tightest limit of the process's control groups if that is less.
/// `root` holds Linux's sys and proc folders.
std::size_t memory_bytes(const std::filesystem::path& root = "/");

/// From now on, a child of `fork` can start threads of its own. It may be called any number of
/// times.
void prepare_for_forks();

/// A number that differs between a process and each child that it has forked since
/// `prepare_for_forks`. It tells whether a thread that was started earlier still exists.
int fork_depth();

/// Whether this is an ARM processor with the byte dot product.
bool has_arm_dot_product();

/// The numbers of the processors that this thread may run on.
std::vector<int> allowed_processors();

/// Returns one thread for each physical core among `processors`, within the process's cgroup CPU
/// quota. `root` holds Linux's sys and proc folders. Without them every processor counts as a core.
int default_threads(std::span<const int> processors, const std::filesystem::path& root = "/");

}  // namespace carat::kernels::cpu
