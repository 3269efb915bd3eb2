// The reference's view of a GGUF file: its tensors as f32 matrices, dequantised when they are used.
#pragma once

#include <Eigen/Core>
#include <map>
#include <span>
#include <string>

#include "carat/gguf.h"

namespace carat::check {

/// Activations have a row for each token. Weights have a row for each output, as in the file.
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Returns a @ b^T, computed by Eigen with the widest vectors that the processor has.
Matrix multiply_transposed(const Matrix& a, const Matrix& b, int threads = 1);

Matrix select_rows(const Matrix& matrix, std::span<const int> rows);

class FileWeights {
 public:
  FileWeights(const std::filesystem::path& path, int threads) : file_(path), threads_(threads) {}

  const gguf::File& file() const { return file_; }
  int threads() const { return threads_; }

  /// Returns the values of an F32 tensor, such as the weights of a norm.
  static Eigen::Map<const Eigen::RowVectorXf> vector(const gguf::Tensor& tensor);

  /// Returns the given rows of a tensor, dequantised.
  Matrix gather(const gguf::Tensor& tensor, std::span<const int> rows) const;

  /// Returns x @ W^T, where W is `count` rows of the tensor from `first` on. The dequantised rows
  /// are kept until the same tensor of another layer replaces them, so that several passes through
  /// a layer dequantise it once, and only one layer is in memory.
  Matrix matmul(const Matrix& x, const gguf::Tensor& tensor, int first, int count);

 private:
  struct Dequantised {
    const gguf::Tensor* tensor = nullptr;
    int first = 0;
    Matrix rows;
  };

  void dequantise(const gguf::Tensor& tensor, std::span<const int> rows, Matrix& values) const;

  gguf::File file_;
  int threads_;
  std::map<std::string, Dequantised> kept_;  ///< by the tensor's name without its layer
};

}  // namespace carat::check
