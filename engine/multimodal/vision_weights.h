#pragma once

#include <array>
#include <string>
#include <vector>

#include "engine/model/tensors.h"
#include "kernels/encoder_ops.h"

namespace carat::vision {

/// Where the graph gets its weights. Names are as for Tensors.
class Source {
 public:
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  virtual ~Source() = default;

  virtual bool has(const std::string& name) const = 0;
  virtual Vector vector(const std::string& name, int size) = 0;
  virtual Matrix matrix(const std::string& name, int inputs, int outputs) = 0;
  /// From the tensors `name`_min and `name`_max, either of which may be absent.
  virtual kernels::encoder::Bounds bounds(const std::string& name) = 0;
  /// The matrix that takes the three planes of a square.
  virtual Matrix patch_embedding(int side, int width) = 0;
  /// The first `count` embeddings of a position across, and of one down.
  virtual std::array<Matrix, 2> positions(int count, int width) = 0;
};

/// Checks each tensor of a file as it is asked for.
class FileSource final : public Source {
 public:
  explicit FileSource(const gguf::File& file) : file_(file), tensors_(file, "the BF16 mmproj") {}

  bool has(const std::string& name) const override { return tensors_.has(name); }
  Vector vector(const std::string& name, int size) override { return tensors_.vector(name, size); }
  Matrix matrix(const std::string& name, int inputs, int outputs) override {
    return tensors_.matrix(name, inputs, outputs);
  }
  kernels::encoder::Bounds bounds(const std::string& name) override;
  Matrix patch_embedding(int side, int width) override;
  std::array<Matrix, 2> positions(int count, int width) override;

  void refuse_unknown() const { tensors_.refuse_unknown("v.blk."); }

 private:
  const gguf::File& file_;
  Tensors tensors_;
};

/// The sizes and types of a published BF16 file, with no data: for measuring only.
class PublishedSource final : public Source {
 public:
  bool has(const std::string& /*name*/) const override { return true; }
  Vector vector(const std::string& /*name*/, int size) override {
    return Vector(zeros_).first(size);
  }
  Matrix matrix(const std::string& /*name*/, int inputs, int outputs) override {
    return {kernels::Format::bf16, outputs, inputs};
  }
  kernels::encoder::Bounds bounds(const std::string& /*name*/) override { return {}; }
  Matrix patch_embedding(int side, int width) override {
    return {kernels::Format::f32, width, 3 * side * side};
  }
  std::array<Matrix, 2> positions(int count, int width) override {
    const Matrix table = {kernels::Format::f32, count, width};
    return {table, table};
  }

 private:
  std::vector<float> zeros_ = std::vector<float>(kernels::encoder::max_width);
};

}  // namespace carat::vision
