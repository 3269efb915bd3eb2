#include "kernels/cpu/encoder/backend.h"

#include <omp.h>

#include <numeric>

#include "kernels/cpu/encoder/encoder_thread.h"
#include "kernels/cpu/system.h"

namespace carat::kernels::encoder {
namespace {

/// Each thread's Scratch, then the slots.
std::size_t scratch_bytes(const Program& program, int threads) {
  const std::vector<std::size_t> floats = program.slot_floats(band_rows);
  return sizeof(Scratch) * threads + sizeof(float) * std::reduce(floats.begin(), floats.end());
}

void copy_out(EncoderThread& thread, Buffer buffer, std::span<float> result) {
  thread.parallel_for(thread.bands(buffer), [&](int band) {
    const Line* const lines = thread.band(buffer, band);
    for (int lane = 0; lane < thread.rows_in(buffer, band); ++lane) {
      float* const row = &result[(band * band_rows + lane) * buffer.width];
      for (int column = 0; column < buffer.width; ++column) row[column] = lines[column].lanes[lane];
    }
  });
}

class BandBackend final : public Backend {
 public:
  BandBackend(const Program& program, const cpu::Options& options)
      : program_(program),
        kernels_(*cpu::choose_set(options).kernels),
        threads_(cpu::choose_threads(options)) {}

  bool run_piece(const Source& source, std::span<float> result, Progress& progress,
                 const std::stop_token& stop) override {
    if (!progress.scratch)
      progress.scratch = std::make_shared<cpu::LazyMemory>(scratch_bytes(program_, threads_));
    const auto* const memory = static_cast<cpu::LazyMemory*>(progress.scratch.get());
    auto* const scratch = reinterpret_cast<Scratch*>(memory->data());
    std::vector<Line*> slots = {reinterpret_cast<Line*>(scratch + threads_)};
    for (const std::size_t floats : program_.slot_floats(band_rows))
      slots.push_back(slots.back() + floats / band_rows);

    // A ViT's attention can take as long as the rest of a layer, so it is a piece of its own.
    const std::size_t first = progress.next_op;
    const bool is_attention = std::holds_alternative<Attention>(program_.ops[first]);
    const std::size_t end = is_attention ? first + 1 : program_.next_attention(first);
    const bool is_last = end == program_.ops.size();
    progress.next_op = end;

    cpu::WorkStealingPool pool(threads_);
#pragma omp parallel num_threads(threads_) if (threads_ > 1)
    {
      const int index = omp_get_thread_num();
      EncoderThread thread{source, kernels_, slots, scratch[index], stop, {pool, index}};
      for (std::size_t i = first; i < end; ++i)
        std::visit([&](const auto& op) { encoder::run(thread, op); }, program_.ops[i]);
      if (is_last) copy_out(thread, output_of(program_.ops.back()), result);
    }
    return is_last && !stop.stop_requested();
  }

 private:
  const Program& program_;
  const cpu::Kernels& kernels_;
  int threads_;
};

std::size_t bytes_of(const Matrix& matrix) { return matrix.bytes(); }
std::size_t bytes_of(Vector vector) { return vector.size_bytes(); }

}  // namespace
}  // namespace carat::kernels::encoder

namespace carat::kernels::cpu {

Footprint footprint(const encoder::Program& program, const Options& options) {
  Footprint sizes = {.scratch = encoder::scratch_bytes(program, choose_threads(options))};
  program.for_each_weight(
      [&](const auto& weights) { sizes.weights += encoder::bytes_of(weights); });
  return sizes;
}

std::unique_ptr<encoder::Backend> make_backend(const encoder::Program& program,
                                               const Options& options) {
  return std::make_unique<encoder::BandBackend>(program, options);
}

}  // namespace carat::kernels::cpu
