// Brings matrices from the mapped file to the device: once when a model loads, and for every large
// batch if they are streamed.
//
//   mapped file --threads--> a ring of pinned pieces --copy--> one piece --repack--> tiles
#pragma once

#include <array>
#include <span>
#include <vector>

#include "cuda/hardware.h"
#include "cuda/runtime.h"

namespace carat::cuda {

/// The matrices of the file that make up one matrix on the device, or one for each of `count`
/// experts. A plain matrix is a stack of one.
struct MatrixSource {
  std::vector<kernels::ExpertMatrices> stacks;
  int count;
  bool interleaved;  ///< whether the two stacks alternate in runs, as a gate and its up do
  Tiles tiles;

  /// Its size on the device.
  std::size_t bytes() const;
  /// The size of the pieces in which it travels best.
  std::size_t piece_bytes() const;
};

/// Works on a stream of its own. The calling thread waits only for a free piece of the ring.
class Uploader {
 public:
  Uploader(std::size_t piece_bytes, const Hardware& hardware, int threads);
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader() { cudaStreamSynchronize(stream()); }

  cudaStream_t stream() const { return stream_.get(); }
  void upload(const MatrixSource& source);

 private:
  void send(const kernels::ExpertMatrices& stack, int first_strip, int strips);

  std::size_t piece_bytes_;
  bool for_dp4a_;
  int threads_;
  CudaStream stream_ = make_stream(/*is_urgent=*/true);
  DeviceMemory piece_;
  std::array<CudaEvent, 4> sent_;  ///< for each piece of the ring
  StagingMemory ring_;
  std::size_t next_piece_ = 0;
};

/// Uploads streamed matrices while the device is still computing with earlier ones.
class WeightStream {
 public:
  /// The sources and the uploader outlive it.
  WeightStream(std::span<const MatrixSource> sources, Uploader& uploader);

  /// Makes the later work of `compute` wait for a matrix. A batch fetches all of them in order, and
  /// queues the work with each before it fetches the next. The batch before it must be complete.
  void fetch(int index, cudaStream_t compute);

 private:
  std::span<const MatrixSource> sources_;
  Uploader& uploader_;
  std::vector<CudaEvent> used_;  ///< for each matrix: the work with it is done
  CudaEvent arrived_ = make_event();
};

}  // namespace carat::cuda
