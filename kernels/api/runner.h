// A Runner implements a public Kernel: it holds operands on a device and launches work on them.
#pragma once

#include "carat/kernels.h"
#include "kernels/backend.h"

namespace carat::kernels {

class Runner {
 public:
  /// `widest_row` is the number of floats in the widest row of any input or output.
  Runner(Options options, int widest_row);
  virtual ~Runner() = default;

  virtual std::string description() const = 0;

  /// Runs the next launch, and returns its seconds for each copy.
  double time();

 protected:
  /// Does whatever must precede a launch but must not be timed.
  virtual void prepare() {}
  /// Returns once the device has finished.
  virtual void launch(int index) = 0;

  int copy_count() const { return options_.copies.launches * options_.copies.in_each; }
  void require_previous_call() const;

  Options options_;
  int rows_ = 0;  ///< of the last call

 private:
  int next_launch_ = 0;
};

/// Gives a backend a program that repeats one op, once for each copy. Stage 0 is empty and only
/// uploads the batch; each later stage is one launch.
class OpRunner : public Runner {
 public:
  OpRunner(const Options& options, int widest_row);

  std::string description() const override { return backend_->description(); }

 protected:
  /// Completes the program with `make_op(copy)` for each copy, and gives it to the backend.
  template <class MakeOp>
  void start(MakeOp make_op) {
    for (int copy = 0; copy < copy_count(); ++copy) {
      program_.ops.push_back(make_op(copy));
      program_.ops.back().stage = 1 + copy / options_.copies.in_each;
    }
    make_backend();
  }

  /// Returns the caller's own matrix for copy 0, and a duplicate at another address for the rest.
  Matrix matrix_for_copy(Matrix matrix, int copy);

  /// Launches the first copies on `batch_rows_`, and reads their result.
  std::vector<float> compute(Buffer output);

  void prepare() override { backend_->run(batch(), 0); }
  void launch(int index) override { backend_->run(batch(), 1 + index); }

  Program program_;
  std::vector<Row> batch_rows_;
  PageTables pages_;
  std::vector<std::vector<std::byte>> matrices_;
  std::unique_ptr<Backend> backend_;

 private:
  void make_backend();
  Batch batch() const;
};

/// What a Product asks of its runner, which is either carat's matmul or cuBLAS's.
class Multiplier {
 public:
  virtual ~Multiplier() = default;
  virtual std::vector<float> multiply(std::span<const float> input) = 0;
  virtual Rounding rounding() const = 0;
};

/// Top-k has a runner for each device, because the backends offer it only as part of the LM head.
class TopKRunner : public Runner {
 public:
  TopKRunner(int vocabulary, int count, const Options& options)
      : Runner(options, vocabulary), vocabulary_(vocabulary), count_(count) {}

  std::vector<std::int32_t> select(std::span<const float> logits);

 protected:
  /// Stores the logits on the device, once for each copy.
  virtual void load(std::span<const float> logits) = 0;
  /// The results of the last launch, with a stride of `max_candidates` for each row.
  virtual const TokenLogit* candidates() const = 0;

  int vocabulary_;
  int count_;
};

// These are in gpu.cpp, since they need more of the GPU than the Backend interface offers. In a
// build without CUDA they throw.

/// Returns how `backend` rounded the operands of the matmul of `rows` rows that it has just run.
Rounding gpu_rounding(const Backend& backend, const std::string& isa, const Matrix& matrix,
                      int rows);
std::unique_ptr<Runner> make_cublas_matmul(const Matrix& matrix, const Options& options);
std::unique_ptr<Runner> make_gpu_top_k(int vocabulary, int count, const Options& options);

}  // namespace carat::kernels
