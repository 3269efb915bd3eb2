#include <unistd.h>

#include <algorithm>

#include "examples/carat/bench/kernels/isa/baselines.h"
#include "examples/carat/bench/kernels/machine.h"

namespace carat::cli::trials {
namespace {

struct Baselines {
  const Loops& loops;
  EigenProduct* eigen;
};

Baselines yardsticks_for([[maybe_unused]] const std::string& isa) {
#if defined(__x86_64__)
  if (isa == "avx512") return {avx512_loops, avx512_eigen};
  if (isa == "avx-vnni") return {avx_vnni_loops, avx2_eigen};
  if (isa == "avx2") return {avx2_loops, avx2_eigen};
#elif defined(__aarch64__)
  if (isa == "neon") return {neon_loops, portable_eigen};
#endif
  return {portable_loops, portable_eigen};
}

std::size_t default_cpu_rotation() {
  std::size_t cache = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
  cache = std::max(0L, sysconf(_SC_LEVEL3_CACHE_SIZE));
#endif
  return std::clamp<std::size_t>(4 * cache, 256 << 20, 1 << 30);
}

/// The most work a second, when every thread calls `work`, which returns how much it did.
double best_rate(int threads, double seconds, const std::function<double(int)>& work) {
  const auto sample = [&] {
    double done = 0;
    const double elapsed = stopwatch([&] {
#pragma omp parallel for num_threads(threads) reduction(+ : done)
      for (int thread = 0; thread < threads; ++thread) done += work(thread);
    });
    return done / elapsed;
  };
  return sorted_samples(seconds, sample).back();
}

constexpr std::size_t cache_line = 64;

/// Reads equal parts side by side. One byte brings its whole line in, on any instruction set.
template <int streams, int level>
double read_streams(std::span<const std::byte> bytes) {
  constexpr std::size_t ahead = (streams == 1 ? 64 : 16) * cache_line;
  const std::size_t part = (bytes.size() - ahead) / streams / cache_line * cache_line;
  for (std::size_t at = 0; at < part; at += cache_line) {
#pragma GCC unroll 8
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* byte = &bytes[stream * part + at];
      __builtin_prefetch(byte + ahead, 0, 4 - level);
      [[maybe_unused]] const std::byte value = *static_cast<const volatile std::byte*>(byte);
    }
  }
  return static_cast<double>(part * streams);
}

double read_ceiling(std::size_t bytes, int threads, double seconds) {
  const std::size_t share = std::max(bytes / threads, 128 * cache_line);
  const std::vector<std::byte> memory(share * threads, std::byte{1});
  double best = 0;
  // Processors differ in how many streams they like, and in the cache to prefetch into.
  for (const auto read_share :
       {read_streams<1, 1>, read_streams<4, 1>, read_streams<4, 2>, read_streams<8, 2>}) {
    const auto read = [&](int thread) { return read_share({&memory[thread * share], share}); };
    best = std::max(best, best_rate(threads, seconds, read));
  }
  return best;
}

/// Eigen gives a product with one row no threads of its own, so each takes a slab of the weights.
class EigenPeer final : public Peer {
 public:
  EigenPeer(EigenProduct* eigen, int threads, const DenseProduct& product, kernels::Copies copies)
      : eigen_(eigen),
        threads_(threads),
        product_(product),
        copies_(copies),
        output_(static_cast<std::size_t>(product.rows) * product.outputs) {
    for (int copy = 1; copy < copies.launches * copies.in_each; ++copy)
      weights_.emplace_back(product.weights.begin(), product.weights.end());
  }

  std::vector<float> multiply() override {
    time();
    return output_;
  }

  double time() override {
    const int first = launches_++ % copies_.launches * copies_.in_each;
    return stopwatch([&] { launch(first); }) / copies_.in_each;
  }

 private:
  void launch(int first_copy) {
    const DenseProduct& p = product_;
#pragma omp parallel num_threads(threads_)
    for (int copy = first_copy; copy < first_copy + copies_.in_each; ++copy) {
      const float* weights = copy == 0 ? p.weights.data() : weights_[copy - 1].data();
#pragma omp for
      for (std::ptrdiff_t slab = 0; slab < threads_; ++slab) {
        const std::ptrdiff_t first = slab * (p.outputs / 16) / threads_ * 16;
        const std::ptrdiff_t end = (slab + 1) * (p.outputs / 16) / threads_ * 16;
        if (end == first) continue;
        eigen_({weights + first * p.inputs, p.input.data(), &output_[first], end - first, p.inputs,
                p.rows, p.outputs});
      }
    }
  }

  EigenProduct* eigen_;
  int threads_;
  DenseProduct product_;
  kernels::Copies copies_;
  std::vector<std::vector<float>> weights_;
  std::vector<float> output_;
  int launches_ = 0;
};

}  // namespace

void measure_cpu(Machine& machine, const Settings& settings) {
  const Baselines yardsticks = yardsticks_for(machine.options.isa);
  const int threads = machine.options.threads;
  if (machine.rotation == 0) machine.rotation = default_cpu_rotation();
  const auto peak = [&](double (*loop)()) {
    return best_rate(threads, 2 * settings.seconds, [&](int /*thread*/) { return loop(); });
  };
  machine.ceilings = {.read = read_ceiling(machine.rotation, threads, settings.seconds),
                      .f32 = peak(yardsticks.loops.multiply_floats),
                      .int8 = peak(yardsticks.loops.multiply_bytes)};
  if (!settings.peers) return;
  machine.peer_name = "Eigen";
  machine.peer_weight_bytes = sizeof(float);
  machine.make_peer = [=](const DenseProduct& product, kernels::Copies copies) {
    return std::make_unique<EigenPeer>(yardsticks.eigen, threads, product, copies);
  };
}

}  // namespace carat::cli::trials
