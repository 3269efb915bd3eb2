// Holds a conversation: each line of standard input is a message, and each answer is streamed.
#include <carat/carat.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  if (argc != 2) throw carat::Error("usage: chat MODEL.gguf");
  const auto model = carat::Model::load(argv[1]);

  // The chat keeps the history and its KV cache, so each turn prefills only the new message.
  carat::Chat chat(model, {.sampling = {.temperature = 0.0F}});
  const auto print = [](const carat::Delta& delta) { std::cout << delta.text << std::flush; };

  for (std::string line; std::getline(std::cin, line);) {
    const carat::Statistics statistics = chat.send(line, print).statistics;
    std::cout << std::endl;
    std::cerr << statistics.cached_tokens << " of " << statistics.prompt_tokens
              << " prompt tokens were cached\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
