// carat's kernels on their own (matmul, row gather, attention and top-k), and the plain reference
// that they must agree with. Arrays are row-major and in host memory. Bad arguments throw
// carat::Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "carat/export.h"
#include "carat/gguf.h"

namespace carat::kernels {

/// The instruction sets that this machine runs, fastest first. `gpu_instruction_sets` throws,
/// saying why, if there is no usable GPU.
CARAT_EXPORT std::vector<std::string> cpu_instruction_sets();
CARAT_EXPORT std::vector<std::string> gpu_instruction_sets();

/// The number of CPU threads that are used when `Options::threads` is 0.
CARAT_EXPORT int default_threads();

/// For timing. A kernel keeps `launches * in_each` copies of its weights, KV cache or logits, up to
/// 4,096, and uses them in turn, so that they come from memory and not from a processor cache. One
/// launch runs `in_each` copies, as it would a model's layers, and they share its overhead.
struct Copies {
  int launches = 1;
  int in_each = 1;
};

struct Options {
  bool gpu = false;
  /// "auto" or one of the device's instruction sets. As a baseline to compare with, a Product of
  /// F32 weights on the GPU also takes "cublas", which runs cuBLAS's f16 GEMM.
  std::string isa = "auto";
  int threads = 0;
  int max_rows = 512;  ///< the most rows in one call, up to 16,384
  Copies copies = {};
};

/// A matrix as a GGUF file holds it. Both sizes are multiples of 32, and a row is a whole number of
/// the type's blocks. The data must outlive any kernel that is made from it.
struct Weights {
  gguf::TensorType type = gguf::TensorType::f32;
  int rows = 0;
  int columns = 0;
  std::span<const std::byte> data;
};

/// How a matmul rounds its operands before they are multiplied and summed in f32.
enum class Rounding {
  none,
  int8_blocks,  ///< each 32 inputs to multiples of max|x| / 127, ties to even; weights exact
  bf16,         ///< inputs and dequantised weights, to nearest even
  f16,          ///< likewise; only "cublas" does this
};

/// The shape of one layer's grouped-query attention (GQA). Query and key heads go through RMSNorm
/// and RoPE, and value heads through an RMSNorm without weights. Scores get no further scale.
struct Heads {
  int queries = 0;  ///< query heads: 1, 2, 4, 8 or 16 times `cached`
  int cached = 0;   ///< KV heads
  int size = 0;     ///< 256 or 512
  int window = 0;  ///< the sliding window, the query's own position included; 0 is global attention
  std::vector<float> query_norm;
  std::vector<float> key_norm;
  /// RoPE rotates elements i and i + size / 2 by position * frequencies[i] radians.
  std::vector<float> frequencies;
  gguf::TensorType cache_type = gguf::TensorType::f16;  ///< or q8_0
};

/// One layer's mixture of experts (MoE). Each matrix holds its experts one after another.
struct ExpertWeights {
  Weights gate_up;  ///< of each expert, the gate's rows and then as many of the up projection
  Weights down;
  int count = 0;  ///< up to 256
  int used = 0;   ///< how many experts a row is routed to, up to 16
};

class Runner;

/// One thread at a time may use a kernel.
class CARAT_EXPORT Kernel {
 public:
  Kernel(Kernel&& other) noexcept;
  Kernel& operator=(Kernel&& other) noexcept;
  ~Kernel();

  /// The device and instruction set, for people to read.
  std::string description() const;

  /// Repeats the last call's work in one launch, with nothing copied to or from the device, and
  /// returns the seconds for each copy.
  double time();

 protected:
  explicit Kernel(std::unique_ptr<Runner> runner);

  std::unique_ptr<Runner> runner_;
};

/// Matmul, with quantised or floating-point weights.
class CARAT_EXPORT Product : public Kernel {
 public:
  explicit Product(const Weights& weights, const Options& options = {});

  /// Each row of `weights.columns` inputs gives a row of `weights.rows` outputs.
  std::vector<float> operator()(std::span<const float> input);

  /// How the last call rounded, which depends on the device, the type and the number of rows.
  Rounding rounding() const;
};

/// The grouped matmuls of a MoE layer, with the routing around them. A row goes through an RMSNorm
/// without weights, and then through the GeGLU FFNs of the experts with the best scores. Their
/// results are weighted by the softmax of those scores. `time` uses other experts each time.
class CARAT_EXPORT Experts : public Kernel {
 public:
  explicit Experts(const ExpertWeights& weights, const Options& options = {});

  /// Each row of input has `count` scores, and gives a row of the same width.
  std::vector<float> operator()(std::span<const float> input, std::span<const float> scores);
};

/// Row gather (embedding lookup), which dequantises the rows. `time` reads other rows each time.
class CARAT_EXPORT Lookup : public Kernel {
 public:
  explicit Lookup(const Weights& table, const Options& options = {});

  std::vector<float> operator()(std::span<const std::int32_t> rows);
};

/// Causal attention over one growing sequence, with a KV cache.
class CARAT_EXPORT Attention : public Kernel {
 public:
  explicit Attention(const Heads& heads, const Options& options = {});

  /// Adds any number of positions to the KV cache.
  void append(std::span<const float> keys, std::span<const float> values);

  /// Adds a position for each row, and returns their outputs, shaped as the queries are.
  std::vector<float> operator()(std::span<const float> queries, std::span<const float> keys,
                                std::span<const float> values);
};

/// Top-k of the logits, which is the first step of sampling.
class CARAT_EXPORT Selection : public Kernel {
 public:
  /// `vocabulary` is a multiple of 32, and `count` at most 256.
  Selection(int vocabulary, int count, const Options& options = {});

  /// Returns `count` tokens for each row, best first. The lower token wins a tie, and a NaN ranks
  /// above every number.
  std::vector<std::int32_t> operator()(std::span<const float> logits);
};

/// The same kernels in plain loops and double precision. They are slow.
namespace reference {

CARAT_EXPORT std::vector<double> product(const Weights& weights, std::span<const float> input,
                                         Rounding rounding = Rounding::none);

CARAT_EXPORT std::vector<double> experts(const ExpertWeights& weights, std::span<const float> input,
                                         std::span<const float> scores);

CARAT_EXPORT std::vector<double> lookup(const Weights& table, std::span<const std::int32_t> rows);

/// The keys and values are those of a whole sequence, and the queries of its last positions.
CARAT_EXPORT std::vector<double> attention(const Heads& heads, std::span<const float> queries,
                                           std::span<const float> keys,
                                           std::span<const float> values);

CARAT_EXPORT std::vector<std::int32_t> selection(int vocabulary, int count,
                                                 std::span<const float> logits);

}  // namespace reference
}  // namespace carat::kernels
