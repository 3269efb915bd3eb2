// Runs one kernel alone: multiplies a matrix of a GGUF file by a row of ones, and prints the first
// output beside that of the double-precision reference.
#include <carat/kernels.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw carat::Error("usage: matmul FILE.gguf TENSOR");
  namespace kernels = carat::kernels;
  const carat::gguf::File file(argv[1]);
  const carat::gguf::Tensor& tensor = file.tensor(argv[2]);
  const kernels::Weights weights{.type = tensor.type,
                                 .rows = static_cast<int>(tensor.shape.back()),
                                 .columns = static_cast<int>(tensor.shape.front()),
                                 .data = tensor.data};

  kernels::Product matmul(weights);  // or, on the GPU: matmul(weights, {.gpu = true})
  const std::vector<float> ones(weights.columns, 1);
  std::cout << matmul(ones)[0] << ' ' << kernels::reference::product(weights, ones)[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
