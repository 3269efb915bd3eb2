#include "examples/carat/cli/tokenize.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "carat/tokenizer.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

std::string input_of(const TokenizeCommand& command) {
  if (command.text) return *command.text;
  return command.file ? read_file(*command.file) : read_all(stdin, "standard input");
}

}  // namespace

void add_flags(CLI::App& app, TokenizeCommand& tokenize) {
  add_model_flags(app, tokenize.model);
  auto* text = add_text(app, "-p,--prompt", "TEXT", tokenize.text, "The text");
  add_text(app, "-f,--file", "FILE", tokenize.file, "The text's file (default standard input)")
      ->excludes(text);
}

void run(const TokenizeCommand& command) {
  const Tokenizer tokenizer = Tokenizer::load(locate(command.model));
  const std::vector<Token> ids = tokenizer.encode(input_of(command));
  write(stdout, fmt::format("{}\n", fmt::join(ids, " ")));
}

}  // namespace carat::cli
