#include "cuda/encoder/backend.h"

#include "cuda/encoder/memory.h"
#include "cuda/hardware.h"

namespace carat::cuda::encoder {
namespace {

namespace steps = kernels::encoder;

/// Queues the kernels of a step.
struct Launcher {
  const Memory& memory;
  const steps::Pixels& pixels;
  cudaStream_t stream;
  const steps::Op* previous = nullptr;

  Squares at(steps::Buffer buffer) const { return memory.squares(buffer, pixels); }

  void operator()(const steps::Patchify& step) const {
    copy_to_device(memory.rgb(), pixels.rgb, std::size_t{3} * pixels.width * pixels.height, stream);
    launch(PatchifyTask{memory.rgb(), step.scale, step.shift, at(step.output)}, stream);
  }

  void operator()(const steps::MatMul& step) const {
    const HalfRows input = memory.rounded(at(step.input));
    const auto* const last = std::get_if<steps::MatMul>(previous);
    const bool is_rounded = last != nullptr && last->input.slot == step.input.slot &&
                            last->input_bounds == step.input_bounds;
    if (!is_rounded) launch(RoundTask{at(step.input), step.input_bounds, input}, stream);
    launch(MatMulTask{input, memory[step.matrix], memory[step.bias], step.output_bounds, step.gated,
                      at(step.output).data},
           stream);
  }

  void operator()(const steps::RmsNorm& step) const {
    launch(RmsNormTask{at(step.input), step.centred, step.epsilon, memory[step.weights],
                       memory[step.bias], step.adds, at(step.output).data},
           stream);
  }

  void operator()(const steps::AddPositions& step) const {
    launch(PositionsTask{memory[step.across], memory[step.down], at(step.output)}, stream);
  }

  void operator()(const steps::Attention& step) const {
    launch(AttentionTask{at(step.output), at(step.keys).data, at(step.values).data, step.head_size,
                         step.epsilon, memory[step.query_weights], memory[step.key_weights],
                         step.rope_base, memory.prepared_heads()},
           stream);
  }

  void operator()(const steps::Pool& step) const {
    launch(PoolTask{at(step.input), step.factor, memory[step.centre], memory[step.weights],
                    at(step.output)},
           stream);
  }
};

class EncoderBackend final : public steps::Backend {
 public:
  EncoderBackend(const steps::Program& program, const kernels::Footprint& sizes)
      : program_(program),
        allocation_(allocate_device(sizes.weights + sizes.scratch, "the image encoder")),
        memory_(program, allocation_.get()) {
    memory_.upload(stream_.get());
  }

  bool run_piece(const steps::Pixels& pixels, std::span<float> result, steps::Progress& progress,
                 const std::stop_token& /*stop*/) override {
    Launcher launcher = {memory_, pixels, stream_.get()};
    const std::size_t end = program_.next_attention(progress.next_op);
    for (; progress.next_op < end; ++progress.next_op) {
      const steps::Op& op = program_.ops[progress.next_op];
      std::visit(launcher, op);
      launcher.previous = &op;
    }
    const bool is_last = end == program_.ops.size();
    if (is_last) {
      check(cudaMemcpyAsync(result.data(), launcher.at(steps::output_of(program_.ops.back())).data,
                            result.size_bytes(), cudaMemcpyDeviceToHost, stream_.get()),
            "copying from the GPU");
    }
    synchronise(stream_.get());
    return is_last;
  }

 private:
  const steps::Program& program_;
  Stream stream_ = make_stream();
  DeviceMemory allocation_;
  Memory memory_;
};

}  // namespace
}  // namespace carat::cuda::encoder

namespace carat::cuda {

kernels::Footprint footprint(const kernels::encoder::Program& program) {
  // The driver hands out whole pages.
  constexpr std::size_t page_bytes = 2 << 20;
  kernels::Footprint sizes = encoder::Memory(program, nullptr).footprint();
  sizes.scratch += page_bytes;
  return sizes;
}

std::unique_ptr<kernels::encoder::Backend> make_backend(const kernels::encoder::Program& program) {
  find_hardware({});  // says why, if there is no card to run on
  return std::make_unique<encoder::EncoderBackend>(program,
                                                   encoder::Memory(program, nullptr).footprint());
}

}  // namespace carat::cuda
