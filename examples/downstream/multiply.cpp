// Multiplies a matrix of a GGUF file by ones, and shows the first result beside the reference's.
#include <carat/kernels.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: multiply FILE.gguf TENSOR\n";
    return 2;
  }
  try {
    namespace kernels = carat::kernels;
    const carat::gguf::File file(argv[1]);
    const carat::gguf::Tensor& tensor = file.tensor(argv[2]);
    const kernels::Weights weights{tensor.type, static_cast<int>(tensor.shape.back()),
                                   static_cast<int>(tensor.shape.front()), tensor.data};
    kernels::Product product(weights);
    const std::vector<float> ones(weights.columns, 1);
    std::cout << product(ones)[0] << ' ' << kernels::reference::product(weights, ones)[0] << '\n';
  } catch (const carat::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
