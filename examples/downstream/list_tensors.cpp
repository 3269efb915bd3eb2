// Prints the name and type of each tensor in a GGUF file.
#include <carat/gguf.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: list_tensors FILE.gguf\n";
    return 2;
  }
  try {
    const carat::gguf::File file(argv[1]);
    for (const carat::gguf::Tensor& tensor : file.tensors())
      std::cout << tensor.name << ' ' << carat::gguf::type_info(tensor.type).name << '\n';
  } catch (const carat::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
