// Compiles schemas and writes random answers to them, for measure_schemas.py. Each line of its
// input is the path of a schema, and each line of its output is JSON.
#include <fmt/format.h>

#include <ctime>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "carat/error.h"
#include "engine/text/json.h"
#include "tests/engine/sampling/grammar_walk.h"

namespace carat::test {
namespace {

constexpr std::size_t max_answer_bytes = 20'000;

std::string report_on(const ChatOptions& options, int num_walks, std::mt19937& random) {
  const std::clock_t start = std::clock();
  try {
    const auto grammar = AnswerGrammar::of(options);
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    std::string answers;
    for (int i = 0; i < num_walks; ++i) {
      const std::optional<Spelling> walk = random_walk(*grammar, random, max_answer_bytes);
      answers += i > 0 ? "," : "";
      answers += walk ? to_json_string(std::string(walk->begin(), walk->end())) : "null";
    }
    return fmt::format(R"({{"seconds":{},"size":{},"answers":[{}]}})", seconds,
                       grammar->grammar.size(), answers);
  } catch (const Error& error) {
    return fmt::format(R"({{"error":{}}})", to_json_string(error.what()));
  }
}

}  // namespace
}  // namespace carat::test

int main(int argc, char** argv) try {
  if (argc != 3) throw carat::Error("usage: walk_schemas strict|lax WALKS < PATHS");
  std::mt19937 random(1);
  for (std::string path; std::getline(std::cin, path);) {
    std::ifstream file(path);
    carat::ChatOptions options;
    options.schema = std::string(std::istreambuf_iterator<char>(file), {});
    options.strict_schema = std::string_view(argv[1]) == "strict";
    std::cout << carat::test::report_on(options, std::stoi(argv[2]), random) << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
