// What kernels are measured against: the hardware's ceilings, and a library's dense matmul.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "carat/kernels.h"

namespace carat::cli::kernel_bench {

struct KernelSettings {
  double seconds = 0.1;
  /// The bytes that the copies of a kernel's operands fill; 0 chooses from the device's caches.
  std::size_t rotation = 0;
  double tolerance = -1;  ///< if negative, each kernel has its own
  bool baselines = true;
};

inline constexpr std::size_t max_rotation = std::size_t{16} << 30;

/// Bytes read, or operations, a second. A multiply-add counts as two.
struct Ceilings {
  double read = 0;
  double f32 = 0;
  double f16 = 0;  ///< 0 without tensor cores
  double int8 = 0;
};

struct DenseMatMul {
  std::span<const float> weights;
  std::span<const float> input;
  int outputs = 0;
  int inputs = 0;
  int rows = 0;
};

/// Another library's matmul. As with a kernels::Product, `time` repeats the work of `multiply`.
class Baseline {
 public:
  virtual ~Baseline() = default;
  virtual std::vector<float> multiply() = 0;
  virtual double time() = 0;
};

/// One instruction set of one device.
struct Processor {
  kernels::Options options;
  std::string description = {};
  std::size_t rotation = 0;
  Ceilings ceilings = {};

  std::string baseline_name = {};  ///< empty if there is no baseline
  int baseline_weight_bytes = 0;
  std::function<std::unique_ptr<Baseline>(const DenseMatMul&, kernels::Copies)> make_baseline = {};
};

/// Measures the ceilings, and chooses the baseline and the rotation.
Processor measure_processor(const kernels::Options& options, const KernelSettings& settings);

/// The part of that which needs CUDA, in gpu_ceilings.cu. It chooses the rotation if that is 0.
void measure_gpu_ceilings(Processor& processor, double seconds);

/// Calls `sample` three times, and then until `seconds` are over. Returns its results, sorted.
std::vector<double> sorted_samples(double seconds, const std::function<double()>& sample);

/// The seconds that `work` takes.
double stopwatch(const std::function<void()>& work);

}  // namespace carat::cli::kernel_bench
