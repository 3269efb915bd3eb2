#include "cuda/encoder/backend.h"

#include "cuda/encoder/memory.h"
#include "cuda/hardware.h"

namespace carat::cuda::encoder {
namespace {

namespace ops = kernels::encoder;

/// Queues the kernels of an op.
struct Launcher {
  const Memory& memory;
  const ops::Source& source;
  bool tensor_cores;
  cudaStream_t stream;
  const ops::Op* previous = nullptr;

  PatchRows at(ops::Buffer buffer) const { return memory.patch_rows(buffer, source); }

  void operator()(const ops::Patchify& op) const {
    copy_to_device(memory.rgb(), source.rgb, std::size_t{3} * source.width * source.height, stream);
    launch(PatchifyTask{memory.rgb(), op.scale, op.shift, at(op.output)}, stream);
  }

  void operator()(const ops::Frames& op) const {
    const PatchRows output = at(op.output);
    copy_to_device(output.data, source.frames, sizeof(float) * output.rows * output.width, stream);
  }

  void operator()(const ops::MatMul& op) const {
    const HalfRows input = memory.rounded(at(op.input));
    const auto* const last = std::get_if<ops::MatMul>(previous);
    const bool is_rounded = last != nullptr && last->input.slot == op.input.slot &&
                            last->input_bounds == op.input_bounds;
    if (!is_rounded) launch(RoundTask{at(op.input), op.input_bounds, input}, stream);
    launch(MatMulTask{input, memory[op.matrix], memory[op.bias], op.output_bounds, op.epilogue,
                      at(op.output).data},
           tensor_cores, stream);
  }

  void operator()(const ops::Norm& op) const {
    launch(NormTask{at(op.input), op.centred, op.epsilon, op.scale, memory[op.weights],
                    memory[op.bias], op.adds, op.silu, at(op.output).data},
           stream);
  }

  void operator()(const ops::AddPositions& op) const {
    launch(PositionsTask{memory[op.across], memory[op.down], at(op.output)}, stream);
  }

  void operator()(const ops::Attention& op) const {
    launch(AttentionTask{at(op.output), at(op.keys).data, at(op.values).data, op.head_size,
                         op.epsilon, memory[op.query_weights], memory[op.key_weights], op.rope_base,
                         memory.prepared_heads()},
           tensor_cores, stream);
  }

  void operator()(const ops::Pool& op) const {
    launch(PoolTask{at(op.input), op.factor, memory[op.centre], memory[op.weights], at(op.output)},
           stream);
  }

  void operator()(const ops::Subsample& op) const {
    launch(SubsampleTask{at(op.input), op.input_channels, memory[op.filters], op.epsilon,
                         memory[op.weights], static_cast<int>(op.weights.size()), at(op.output)},
           stream);
  }

  void operator()(const ops::Sinusoids& op) const {
    launch(SinusoidsTask{op.base, at(op.output)}, stream);
  }

  void operator()(const ops::LocalAttention& op) const {
    launch(LocalAttentionTask{at(op.output), at(op.keys).data, at(op.values).data, at(op.positions),
                              static_cast<int>(op.query_weights.size()), memory[op.query_weights],
                              op.query_scale, op.key_scale, op.cap},
           stream);
  }

  void operator()(const ops::GatedConvolution& op) const {
    launch(ConvolutionTask{at(op.input).data, memory[op.filters], op.taps(), at(op.output)},
           stream);
  }
};

class EncoderBackend final : public ops::Backend {
 public:
  EncoderBackend(const ops::Program& program, const kernels::Footprint& sizes, bool tensor_cores)
      : program_(program),
        tensor_cores_(tensor_cores),
        allocation_(allocate_device(sizes.weights + sizes.scratch, "an encoder")),
        memory_(program, allocation_.get()) {
    memory_.upload(stream_.get());
  }

  bool run_piece(const ops::Source& source, std::span<float> result, ops::Progress& progress,
                 const std::stop_token& /*stop*/) override {
    Launcher launcher = {memory_, source, tensor_cores_, stream_.get()};
    const std::size_t end = program_.next_attention(progress.next_op);
    for (; progress.next_op < end; ++progress.next_op) {
      const ops::Op& op = program_.ops[progress.next_op];
      std::visit(launcher, op);
      launcher.previous = &op;
    }
    const bool is_last = end == program_.ops.size();
    if (is_last) {
      check(cudaMemcpyAsync(result.data(), launcher.at(ops::output_of(program_.ops.back())).data,
                            result.size_bytes(), cudaMemcpyDeviceToHost, stream_.get()),
            "copying from the GPU");
    }
    synchronise(stream_.get());
    return is_last;
  }

 private:
  const ops::Program& program_;
  bool tensor_cores_;
  CudaStream stream_ = make_stream();
  DeviceMemory allocation_;
  Memory memory_;
};

}  // namespace
}  // namespace carat::cuda::encoder

namespace carat::cuda {

kernels::Footprint footprint(const kernels::encoder::Program& program) {
  kernels::Footprint sizes = encoder::Memory(program, nullptr).footprint();
  sizes.scratch = allocated_bytes(sizes.weights + sizes.scratch) - sizes.weights;
  return sizes;
}

std::unique_ptr<kernels::encoder::Backend> make_backend(const kernels::encoder::Program& program,
                                                        const Options& options) {
  return std::make_unique<encoder::EncoderBackend>(program,
                                                   encoder::Memory(program, nullptr).footprint(),
                                                   find_hardware(options).tensor_cores());
}

}  // namespace carat::cuda
