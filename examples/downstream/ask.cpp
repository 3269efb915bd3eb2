// Asks a Gemma 4 one question and prints the answer as it comes.
#include <carat/carat.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: ask MODEL.gguf QUESTION\n";
    return 2;
  }
  try {
    const auto model = carat::Model::load(argv[1]);
    carat::Chat chat(model, {.sampling = {.temperature = 0.0F}});
    chat.send(argv[2], [](const carat::Delta& delta) { std::cout << delta.text << std::flush; });
    std::cout << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
