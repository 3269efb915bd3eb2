// What kernels are measured against: the limits of the hardware, and a library's dense product.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "carat/kernels.h"

namespace carat::cli::trials {

struct Settings {
  double seconds = 0.1;
  std::size_t rotation = 0;  ///< bytes; 0 chooses from the device's caches
  double tolerance = -1;     ///< if negative, each kernel's own
  bool peers = true;
};

inline constexpr std::size_t max_rotation = std::size_t{16} << 30;

/// Bytes, or operations, a second. A multiply-add is two.
struct Ceilings {
  double read = 0;
  double f32 = 0;
  double f16 = 0;  ///< 0 without tensor cores
  double int8 = 0;
};

struct DenseProduct {
  std::span<const float> weights;
  std::span<const float> input;
  int outputs = 0;
  int inputs = 0;
  int rows = 0;
};

/// Another library's product, with the protocol of a carat::kernels::Product.
class Peer {
 public:
  virtual ~Peer() = default;
  virtual std::vector<float> multiply() = 0;
  virtual double time() = 0;
};

/// One instruction set of one device.
struct Machine {
  kernels::Options options;
  std::string description = {};
  std::size_t rotation = 0;
  Ceilings ceilings = {};

  std::string peer_name = {};  ///< empty if there is none
  int peer_weight_bytes = 0;
  std::function<std::unique_ptr<Peer>(const DenseProduct&, kernels::Copies)> make_peer = {};
};

Machine measure_machine(const kernels::Options& options, const Settings& settings);

/// Its halves. They choose the rotation if that is 0.
void measure_cpu(Machine& machine, const Settings& settings);
void measure_gpu(Machine& machine, const Settings& settings);

/// Calls `sample` three times, and then until `seconds` are over. Returns its results, sorted.
std::vector<double> sorted_samples(double seconds, const std::function<double()>& sample);

/// The seconds that `work` takes.
double stopwatch(const std::function<void()>& work);

}  // namespace carat::cli::trials
