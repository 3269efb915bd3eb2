// What stands behind a public Kernel: operands on a device, and a way to launch work on them.
#pragma once

#include "carat/kernels.h"
#include "kernels/backend.h"

namespace carat::kernels {

class Runner {
 public:
  /// `widest_row` is in floats, of any input or output.
  Runner(Options options, int widest_row);
  virtual ~Runner() = default;

  virtual std::string description() const = 0;

  /// Runs the next launch, and returns its seconds for each copy.
  double time();

 protected:
  /// Whatever must come before a launch and is no part of the kernel's work.
  virtual void prepare() {}
  /// Returns once the device has finished.
  virtual void launch(int index) = 0;

  int copy_count() const { return options_.copies.launches * options_.copies.in_each; }
  void expect_a_call() const;

  Options options_;
  int rows_ = 0;  ///< of the last call

 private:
  int next_launch_ = 0;
};

/// A program of one kind of step, once for each copy. Its first stage is empty and takes the batch
/// to the device; each of the others is a launch.
class OpRunner : public Runner {
 public:
  OpRunner(const Options& options, int widest_row);

  std::string description() const override { return backend_->description(); }

 protected:
  /// Completes the program with `make_step(copy)` for each copy, and gives it to the backend.
  template <class MakeOp>
  void start(MakeOp make_op) {
    for (int copy = 0; copy < copy_count(); ++copy) {
      program_.ops.push_back(make_op(copy));
      program_.ops.back().stage = 1 + copy / options_.copies.in_each;
    }
    make_backend();
  }

  /// The caller's own matrix for copy 0, and for the others one at another address.
  Matrix copy_of(Matrix matrix, int copy);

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

/// Selection has a runner for each device, as no step selects without multiplying first.
class Selector : public Runner {
 public:
  Selector(int vocabulary, int count, const Options& options)
      : Runner(options, vocabulary), vocabulary_(vocabulary), count_(count) {}

  std::vector<std::int32_t> select(std::span<const float> logits);

 protected:
  /// Makes every copy of the logits.
  virtual void load(std::span<const float> logits) = 0;
  /// `max_candidates` for each row.
  virtual const TokenLogit* candidates() const = 0;

  int vocabulary_;
  int count_;
};

}  // namespace carat::kernels
