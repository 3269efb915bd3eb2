#include "examples/carat/check/weights.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "carat/kernels.h"
#include "examples/carat/bench/kernels/isa/baselines.h"

namespace carat::check {
namespace {

/// Eigen chooses its vector width when it is compiled, so the build compiles it once for each.
cli::kernel_bench::EigenMatMul* widest_eigen() {
#if defined(__x86_64__)
  // Unlike carat's AVX-512 kernels, Eigen does not need VNNI.
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl"))
    return cli::kernel_bench::avx512_eigen;
  if (kernels::cpu_instruction_sets().front() != "portable") return cli::kernel_bench::avx2_eigen;
#endif
  return cli::kernel_bench::portable_eigen;
}

}  // namespace

Matrix multiply_transposed(const Matrix& a, const Matrix& b, int threads) {
  static const auto multiply = widest_eigen();
  constexpr Eigen::Index slab_rows = 256;  // enough that packing `a` again for each costs little
  Matrix product(a.rows(), b.rows());
#pragma omp parallel for num_threads(threads)
  for (Eigen::Index first = 0; first < b.rows(); first += slab_rows) {
    multiply({&b(first, 0), a.data(), &product(0, first), std::min(slab_rows, b.rows() - first),
              a.cols(), a.rows(), b.rows()});
  }
  return product;
}

Matrix select_rows(const Matrix& matrix, std::span<const int> rows) {
  Matrix selected(rows.size(), matrix.cols());
  for (int i = 0; i < selected.rows(); ++i) selected.row(i) = matrix.row(rows[i]);
  return selected;
}

Eigen::Map<const Eigen::RowVectorXf> FileWeights::vector(const gguf::Tensor& tensor) {
  return {reinterpret_cast<const float*>(tensor.data.data()),
          static_cast<Eigen::Index>(tensor.data.size() / sizeof(float))};
}

Matrix FileWeights::gather(const gguf::Tensor& tensor, std::span<const int> rows) const {
  Matrix values;
  dequantise(tensor, rows, values);
  return values;
}

Matrix FileWeights::matmul(const Matrix& x, const gguf::Tensor& tensor, int first, int count) {
  // Only the LM head has more rows than this. Whole, it would take gigabytes.
  constexpr int most_rows = 24576;
  const std::string_view name = tensor.name;
  Dequantised& kept =
      kept_[std::string(name.starts_with("blk.") ? name.substr(name.find('.', 4)) : name)];
  Matrix product(x.rows(), count);
  for (int done = 0; done < count; done += most_rows) {
    std::vector<int> rows(std::min(most_rows, count - done));
    std::iota(rows.begin(), rows.end(), first + done);
    if (kept.tensor != &tensor || kept.first != rows.front()) dequantise(tensor, rows, kept.rows);
    kept.tensor = &tensor;
    kept.first = rows.front();
    product.middleCols(done, kept.rows.rows()) = multiply_transposed(x, kept.rows, threads_);
  }
  return product;
}

void FileWeights::dequantise(const gguf::Tensor& tensor, std::span<const int> rows,
                             Matrix& values) const {
  const gguf::TensorTypeInfo type = gguf::type_info(tensor.type);
  const auto columns = static_cast<int>(tensor.shape.front());
  const std::size_t row_bytes = columns / type.block_weights * type.block_bytes;
  kernels::Weights table = {tensor.type, static_cast<int>(tensor.data.size() / row_bytes), columns,
                            tensor.data};

  // carat/kernels.h takes rows in multiples of 32, and the router of a few experts has fewer.
  std::vector<std::byte> padded;
  if (table.rows % 32 != 0) {
    table.rows += 32 - table.rows % 32;
    padded.resize(table.rows * row_bytes);
    std::ranges::copy(tensor.data, padded.begin());
    table.data = padded;
  }

  values.resize(std::ssize(rows), columns);
#pragma omp parallel for num_threads(threads_)
  for (int i = 0; i < values.rows(); ++i) {
    const std::vector<double> row = kernels::reference::lookup(table, rows.subspan(i, 1));
    values.row(i) = Eigen::Map<const Eigen::RowVectorXd>(row.data(), columns).cast<float>();
  }
}

}  // namespace carat::check
