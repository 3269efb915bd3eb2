#include "examples/carat/bench/kernels/machine.h"

#include <algorithm>
#include <chrono>

namespace carat::cli::trials {

Machine measure_machine(const kernels::Options& options, const Settings& settings) {
  Machine machine{options, kernels::Selection(32, 1, options).description(), settings.rotation};
  options.gpu ? measure_gpu(machine, settings) : measure_cpu(machine, settings);
  return machine;
}

std::vector<double> sorted_samples(double seconds, const std::function<double()>& sample) {
  std::vector<double> samples;
  while (samples.size() < 3 || seconds > 0)
    seconds -= stopwatch([&] { samples.push_back(sample()); });
  std::ranges::sort(samples);
  return samples;
}

double stopwatch(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace carat::cli::trials
