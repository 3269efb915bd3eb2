// Asks about an image with carat::engine alone, which takes RGB pixels from any decoder. This reads
// a binary PPM file. For JPEG, PNG and others, document_qa.cpp uses carat::media.
#include <carat/carat.h>

#include <fstream>
#include <iostream>
#include <iterator>

int main(int argc, char** argv) try {
  if (argc != 5) throw carat::Error("usage: image MODEL.gguf MMPROJ.gguf IMAGE.ppm QUESTION");
  std::ifstream file(argv[3], std::ios::binary);
  std::string magic;
  int width = 0;
  int height = 0;
  int brightest = 0;
  (file >> magic >> width >> height >> brightest).ignore();
  if (magic != "P6" || brightest != 255) throw carat::Error("expected an 8-bit binary PPM file");
  const std::vector<std::uint8_t> rgb(std::istreambuf_iterator<char>(file), {});
  const carat::Image image(width, height, rgb);

  // The multimodal projector (mmproj) file holds the vision encoder.
  const auto model = carat::Model::load(argv[1], {.mmproj = argv[2]});
  carat::Chat chat(model, {.sampling = {.temperature = 0.0F}, .max_tokens = 200});
  chat.history().push_back({.text = argv[4], .images = {{image}}});
  std::cout << chat.respond().message.text << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
