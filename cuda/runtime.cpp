#include "cuda/runtime.h"

#include <fmt/format.h>

#include <cstdlib>
#include <new>

#include "carat/error.h"

namespace carat::cuda {
namespace {

/// Pinned memory cannot be swapped, so larger requests go to the heap. This is 64 rows of logits.
constexpr std::size_t most_pinned_bytes = 64 << 20;

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that an error which can be survived is not reported twice
  throw Error(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

DeviceMemory allocate_device(std::size_t bytes, std::string_view purpose) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocating {} MiB for {}", bytes >> 20, purpose));
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "allocating pinned host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

StagingMemory allocate_staging(std::size_t bytes) {
  void* memory = nullptr;
  if (cudaHostAlloc(&memory, bytes, cudaHostAllocDefault) != cudaSuccess) {
    cudaGetLastError();
    memory = std::malloc(bytes);
    if (memory == nullptr) throw std::bad_alloc();
  }
  return StagingMemory(static_cast<std::byte*>(memory));
}

void free_staging(void* memory) {
  if (cudaFreeHost(memory) != cudaErrorInvalidValue) return;
  cudaGetLastError();
  std::free(memory);
}

void* PinnedResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  if (bytes > most_pinned_bytes) return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  return allocate_staging(bytes).release();
}

void PinnedResource::do_deallocate(void* memory, std::size_t bytes, std::size_t alignment) {
  if (bytes > most_pinned_bytes)
    return std::pmr::new_delete_resource()->deallocate(memory, bytes, alignment);
  free_staging(memory);
}

CudaStream make_stream(bool is_urgent) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_urgent ? -1 : 0),
        "creating a stream");
  return CudaStream(stream);
}

CudaEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return CudaEvent(event);
}

void record(const CudaEvent& event, cudaStream_t stream) {
  check(cudaEventRecord(event.get(), stream), "recording an event");
}

void await(const CudaEvent& event, cudaStream_t stream) {
  check(cudaStreamWaitEvent(stream, event.get()), "waiting for an event");
}

CudaGraph capture(cudaStream_t stream, const std::function<void()>& queue) {
  const auto end_capture = [&] {
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(stream, &graph);
    return Owned<cudaGraph_t, cudaGraphDestroy>(graph);
  };
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capturing a graph");
  try {
    queue();
  } catch (...) {
    end_capture();
    throw;
  }
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, end_capture().get()), "building a graph");
  return CudaGraph(graph);
}

void copy_to_device(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "copying to the GPU");
}

void synchronise(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "running kernels"); }

}  // namespace carat::cuda
