// Prints the name and type of each tensor in a GGUF file. It needs only carat::gguf.
#include <carat/gguf.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw carat::Error("usage: list_tensors FILE.gguf");
  const carat::gguf::File file(argv[1]);
  for (const carat::gguf::Tensor& tensor : file.tensors())
    std::cout << tensor.name << ' ' << carat::gguf::type_info(tensor.type).name << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
