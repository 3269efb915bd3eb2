// carat's kernels on their own, and the plain arithmetic that they must agree with. Arrays are
// row-major and in host memory. Bad arguments throw carat::Error.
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

/// Those that this machine runs, fastest first. The GPU's throws, saying why, if there is none.
CARAT_EXPORT std::vector<std::string> cpu_instruction_sets();
CARAT_EXPORT std::vector<std::string> gpu_instruction_sets();

/// The number of CPU threads that 0 stands for.
CARAT_EXPORT int default_threads();

/// For timing. A kernel keeps `launches * in_each` copies of its weights, cache or logits, up to
/// 4,096, and takes them in turn, so that no processor cache holds the next. One launch goes
/// through `in_each`, as it would through a model's layers, and they share its cost.
struct Copies {
  int launches = 1;
  int in_each = 1;
};

struct Options {
  bool gpu = false;
  std::string isa = "auto";  ///< or one of the device's instruction sets
  int threads = 0;
  int max_rows = 512;  ///< in one call; up to 16,384
  Copies copies = {};
};

/// A matrix as a GGUF file holds it. Both sizes are multiples of 32, and the columns of the type's
/// block too. The data must outlive any kernel that is made from it.
struct Weights {
  gguf::TensorType type = gguf::TensorType::f32;
  int rows = 0;
  int columns = 0;
  std::span<const std::byte> data;
};

/// What happens to a product's operands before they are multiplied and summed in f32.
enum class Rounding {
  none,
  int8_blocks,  ///< each 32 inputs to multiples of max|x| / 127, ties to even; weights exact
  bf16,         ///< inputs and dequantised weights, to nearest even
};

/// One layer's attention. Heads of queries and keys are RMS-normalised, multiplied by their norm's
/// weights and rotated; those of values are only normalised. Scores get no further scale.
struct Heads {
  int queries = 0;  ///< 1, 2, 4, 8 or 16 times `cached`
  int cached = 0;   ///< heads of keys, and of values
  int size = 0;     ///< 256 or 512
  int window = 0;   ///< a query sees this many keys, its own included; 0 lets it see them all
  std::vector<float> query_norm;
  std::vector<float> key_norm;
  /// Elements i and i + size / 2 turn by position * frequencies[i] radians.
  std::vector<float> frequencies;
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

  /// Does the last call's work again in one launch, with nothing copied to or from the device, and
  /// returns the seconds for each copy.
  double time();

 protected:
  explicit Kernel(std::unique_ptr<Runner> runner);

  std::unique_ptr<Runner> runner_;
};

class CARAT_EXPORT Product : public Kernel {
 public:
  explicit Product(const Weights& weights, const Options& options = {});

  /// Each row of `weights.columns` inputs gives a row of `weights.rows` outputs.
  std::vector<float> operator()(std::span<const float> input);

  /// That of the last call: it depends on the device, the type and the number of rows.
  Rounding rounding() const;
};

/// Gathers and dequantises rows. `time` takes other rows each time.
class CARAT_EXPORT Lookup : public Kernel {
 public:
  explicit Lookup(const Weights& table, const Options& options = {});

  std::vector<float> operator()(std::span<const std::int32_t> rows);
};

/// Causal attention over one growing sequence, whose keys and values it keeps as f16.
class CARAT_EXPORT Attention : public Kernel {
 public:
  explicit Attention(const Heads& heads, const Options& options = {});

  /// Adds any number of positions.
  void append(std::span<const float> keys, std::span<const float> values);

  /// Adds a position for each row, and returns their outputs, shaped as the queries are.
  std::vector<float> operator()(std::span<const float> queries, std::span<const float> keys,
                                std::span<const float> values);
};

/// Finds the best logits, as sampling does first.
class CARAT_EXPORT Selection : public Kernel {
 public:
  /// `vocabulary` is a multiple of 32, and `count` at most 256.
  Selection(int vocabulary, int count, const Options& options = {});

  /// `count` tokens for each row, best first, the lower first among equals. NaN beats any number.
  std::vector<std::int32_t> operator()(std::span<const float> logits);
};

/// The same four in plain loops and double precision. They are slow.
namespace reference {

CARAT_EXPORT std::vector<double> product(const Weights& weights, std::span<const float> input,
                                         Rounding rounding = Rounding::none);

CARAT_EXPORT std::vector<double> lookup(const Weights& table, std::span<const std::int32_t> rows);

/// The keys and values are those of a whole sequence, and the queries of its last positions.
CARAT_EXPORT std::vector<double> attention(const Heads& heads, std::span<const float> queries,
                                           std::span<const float> keys,
                                           std::span<const float> values);

CARAT_EXPORT std::vector<std::int32_t> selection(int vocabulary, int count,
                                                 std::span<const float> logits);

}  // namespace reference
}  // namespace carat::kernels
