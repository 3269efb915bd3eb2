// Writes what tests/fixtures/logits/make.py needs into a folder: the models and their input.
#include <fmt/ranges.h>

#include <fstream>

#include "tests/engine/compare.h"
#include "tests/engine/models.h"

int main(int argc, char** argv) try {
  if (argc != 2) throw carat::Error("usage: write_reference_models FOLDER");
  const std::filesystem::path folder = argv[1];
  for (const std::string& name : carat::test::reference_models())
    copy_file(carat::test::model_path(name), folder / (name + ".gguf"));
  std::ofstream tokens(folder / "tokens.txt");
  tokens.exceptions(std::ios::failbit | std::ios::badbit);
  tokens << fmt::format("{}",
                        fmt::join(carat::test::sample_tokens(carat::test::stored_positions), " "));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
