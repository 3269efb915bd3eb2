// Random operands, and a backend wrapped so that a test reads as "write, run, read".
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <random>

#include "tests/kernels/reference.h"

namespace carat::kernels::test {

inline constexpr auto all_formats = [] {
  std::array<Format, format_count> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = formats[i].format;
  return all;
}();

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// For results that differ from the reference only by f32 arithmetic.
inline constexpr double float_tolerance = 1e-4;

/// Sets the floats of a block, so that with random integers its weights are about `size`.
void set_scale(Format format, std::byte* block, double size);

/// Makes seeded operands, and owns the memory of the weights among them.
class Random {
 public:
  /// Uniform with mean 0 and the given RMS; exact in f32.
  Table table(int rows, int columns, double rms = 1);

  /// Integers up to 127 times a power of two for each block of 32, with a 127 in each block. No
  /// backend's rounding changes them. Their RMS is about 1.
  Table exact_table(int rows, int columns);

  /// Every bit pattern of the format's integers occurs. A row's Euclidean length is about `gain`.
  Matrix matrix(Format format, int rows, int columns, double gain = 1);

  /// A matrix of the given F32 values.
  Matrix matrix(const Table& values);

  /// Between half and one and a half times `size`.
  Vector norm(int count, double size = 1);

  /// Constant within each block of 32, so that an exact table stays clear of rounding's ties.
  Vector block_norm(int count, double size = 1);

  std::mt19937& engine() { return engine_; }

 private:
  double uniform(double low, double high);
  std::vector<std::byte>& random_bytes(std::size_t count);

  std::mt19937 engine_{20};
  std::deque<std::vector<std::byte>> matrices_;
  std::deque<std::vector<float>> vectors_;
};

/// A program on one target.
class Rig {
 public:
  Rig(const Target& target, const Program& program) : backend_(target.make(program)) {}

  void write(Buffer buffer, const Table& values);
  Table read(Buffer buffer, int rows);

  /// Runs rows that need no cache, with tokens 0 unless given.
  void run(int rows, int num_outputs = 0, int candidates = 0, std::span<const int> tokens = {});

  Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace carat::kernels::test
