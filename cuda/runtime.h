// Owners for the CUDA runtime's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <memory_resource>
#include <string_view>
#include <type_traits>

namespace carat::cuda {

/// Throws Error, naming what was being done, unless `status` is success.
void check(cudaError_t status, std::string_view doing);

void free_staging(void* memory);

template <auto destroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const {
    destroy(handle);
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
using StagingMemory = Owned<std::byte*, free_staging>;
using CudaEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using CudaStream = Owned<cudaStream_t, cudaStreamDestroy>;
using CudaGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

/// Returns what an allocation really takes, since the driver hands out whole pages of 2 MiB.
constexpr std::size_t allocated_bytes(std::size_t bytes) {
  constexpr std::size_t page_bytes = 2 << 20;
  return (bytes + page_bytes - 1) / page_bytes * page_bytes;
}

DeviceMemory allocate_device(std::size_t bytes, std::string_view purpose);
/// Host memory that the device can read and write at the same address.
PinnedMemory allocate_pinned(std::size_t bytes);
/// Host memory for copies to and from the device. It is pinned unless the system refuses, as WSL2
/// soon does, and then the copies are only slower.
StagingMemory allocate_staging(std::size_t bytes);
/// The blocks of an urgent stream start before those that other streams have waiting.
CudaStream make_stream(bool is_urgent = false);
CudaEvent make_event();

/// Makes `event` stand for the work that the stream has been given so far.
void record(const CudaEvent& event, cudaStream_t stream);
/// Makes the stream's later work wait for the event.
void await(const CudaEvent& event, cudaStream_t stream);

/// Records what `queue` puts on the stream, without running it.
CudaGraph capture(cudaStream_t stream, const std::function<void()>& queue);

void copy_to_device(void* to, const void* from, std::size_t bytes, cudaStream_t stream);
void synchronise(cudaStream_t stream);

/// Staging memory, which a copy from the device fills ten times faster than it does the heap.
class PinnedResource final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* memory, std::size_t bytes, std::size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

/// Hands out consecutive pieces of one allocation. With no allocation it only measures.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(base) {}

  template <class Element = std::byte>
  Element* take(std::size_t count) {
    constexpr std::size_t alignment = 256;  // what cuBLAS asks of its operands
    const std::size_t offset = used_;
    used_ += (count * sizeof(Element) + alignment - 1) / alignment * alignment;
    return base_ == nullptr ? nullptr : reinterpret_cast<Element*>(base_ + offset);
  }

  std::size_t used() const { return used_; }

 private:
  std::byte* base_;
  std::size_t used_ = 0;
};

}  // namespace carat::cuda
