#include "cuda/upload.h"

#include <algorithm>
#include <cstring>

#include "cuda/geometry.h"
#include "cuda/launch.h"

namespace carat::cuda {
namespace {

/// Copying a piece of this size takes some 50 times as long as starting it does.
constexpr std::size_t best_piece_bytes = 8 << 20;
constexpr int gate_strips = gate_run / strip_rows;

/// What a run of a stack's rows takes of a piece. Rows that become f16 pass through it twice.
std::size_t passing_bytes(const kernels::Matrix& matrix, Format to) {
  const std::size_t widened = to == matrix.format ? 0 : sizeof(kernels::Half) * matrix.columns;
  return gate_run * (matrix.row_bytes() + widened);
}

}  // namespace

std::size_t MatrixSource::bytes() const { return strip_bytes(tiles) * tiles.strips * count; }

std::size_t MatrixSource::piece_bytes() const {
  std::size_t bytes = 0;
  for (const kernels::ExpertMatrices& stack : stacks) {
    const std::size_t run = passing_bytes(stack.first, tiles.format);
    const std::size_t whole = run * (stack.first.rows / gate_run) * count;
    bytes = std::max({bytes, run, std::min(whole, best_piece_bytes)});
  }
  return bytes;
}

Uploader::Uploader(std::size_t piece_bytes, const Hardware& hardware, int threads)
    : piece_bytes_(piece_bytes),
      for_dp4a_(!hardware.tensor_cores()),
      threads_(threads),
      piece_(allocate_device(piece_bytes, "uploading weights")),
      ring_(allocate_staging(piece_bytes * sent_.size())) {
  std::ranges::generate(sent_, make_event);
}

void Uploader::upload(const MatrixSource& source) {
  int first_strip = 0;
  for (const kernels::ExpertMatrices& stack : source.stacks) {
    const kernels::Matrix& matrix = stack.first;
    const int matrix_strips = matrix.rows / strip_rows;
    const int piece_strips =
        piece_bytes_ / passing_bytes(matrix, source.tiles.format) * gate_strips;
    for (int first = 0; first < matrix_strips * source.count; first += piece_strips) {
      const int strips = std::min(piece_strips, matrix_strips * source.count - first);
      send(stack, first, strips);
      kernels::Matrix rows = {matrix.format, strips * strip_rows, matrix.columns, piece_.get()};
      if (source.tiles.format != matrix.format) {
        std::byte* const widened = piece_.get() + rows.bytes();
        launch_widen(rows, widened, stream());
        rows = {Format::f16, rows.rows, rows.columns, widened};
      }
      launch_repack({.rows = rows.data,
                     .row_bytes = rows.row_bytes(),
                     .first = first,
                     .strips = strips,
                     .matrix_strips = matrix_strips,
                     .to = source.tiles,
                     .first_strip = first_strip,
                     .gap = source.interleaved ? gate_strips : 0,
                     .for_dp4a = for_dp4a_},
                    stream());
    }
    first_strip += source.interleaved ? gate_strips : matrix_strips;
  }
}

/// Copies strips of file rows, which are counted through all the stack's matrices, to `piece_`.
void Uploader::send(const kernels::ExpertMatrices& stack, int first_strip, int strips) {
  const std::size_t index = next_piece_++ % sent_.size();
  check(cudaEventSynchronize(sent_[index].get()), "copying to the GPU");
  std::byte* const pinned = ring_.get() + index * piece_bytes_;
  const int matrix_strips = stack.first.rows / strip_rows;
  const std::size_t bytes = strip_rows * stack.first.row_bytes();
  // The driver would copy through a pinned buffer too, but on one thread, at a quarter of the
  // speed.
#pragma omp parallel for num_threads(threads_)
  for (int i = 0; i < strips; ++i) {
    const int strip = first_strip + i;
    std::memcpy(pinned + i * bytes,
                stack[strip / matrix_strips].row(strip % matrix_strips * strip_rows), bytes);
  }
  copy_to_device(piece_.get(), pinned, strips * bytes, stream());
  record(sent_[index], stream());
}

WeightStream::WeightStream(std::span<const MatrixSource> sources, Uploader& uploader)
    : sources_(sources), uploader_(uploader), used_(sources.size()) {
  std::ranges::generate(used_, make_event);
}

void WeightStream::fetch(int index, cudaStream_t compute) {
  if (index > 0) record(used_[index - 1], compute);
  const MatrixSource& source = sources_[index];
  const auto overlaps = [&](const MatrixSource& other) {
    return other.tiles.data < source.tiles.data + source.bytes() &&
           source.tiles.data < other.tiles.data + other.bytes();
  };
  int evicted = index - 1;  // the latest matrix whose place it takes
  while (evicted >= 0 && !overlaps(sources_[evicted])) --evicted;
  if (evicted >= 0) await(used_[evicted], uploader_.stream());
  uploader_.upload(source);
  record(arrived_, uploader_.stream());
  await(arrived_, compute);
}

}  // namespace carat::cuda
