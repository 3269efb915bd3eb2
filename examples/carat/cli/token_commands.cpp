// `carat tokenize` and `carat logits`: the raw results with which carat is compared with other
// implementations.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <sstream>
#include <vector>

#include "carat/sequence.h"
#include "carat/tokenizer.h"
#include "examples/carat/cli/command.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/flags.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

/// Prints the token ids of `text`, of `file` or, with neither, of standard input.
struct TokenizeCommand {
  ModelChoice model;
  std::optional<std::string> text;
  std::optional<std::filesystem::path> file;
};

std::string input_of(const TokenizeCommand& command) {
  if (command.text) return *command.text;
  return command.file ? read_file(*command.file) : read_all(stdin, "standard input");
}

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

/// Writes the logits for given token ids, as raw float32.
struct LogitsCommand {
  ModelChoice model;
  LoadOptions load;
  std::filesystem::path ids;
  std::filesystem::path out;
  std::optional<int> step;  ///< tokens in each forward pass; unset means all at once
  bool last = false;
};

std::vector<Token> read_ids(const std::filesystem::path& path, int vocabulary) {
  std::istringstream words(read_file(path));
  std::vector<Token> ids;
  for (std::string word; words >> word;) {
    const Token id = to_number<Token>(word).value_or(-1);
    if (id < 0 || id >= vocabulary) {
      throw Error(fmt::format("{}: word {}: expected a token id from 0 to {}, found \"{}\"",
                              path.string(), ids.size() + 1, vocabulary - 1, word.substr(0, 40)));
    }
    ids.push_back(id);
  }
  if (ids.empty()) throw Error(fmt::format("{} holds no token ids", path.string()));
  return ids;
}

void add_flags(CLI::App& app, LogitsCommand& logits) {
  add_model_flags(app, logits.model);
  add_text(app, "--ids", "FILE", logits.ids, "Token ids as decimal text")->required();
  add_text(app, "--out", "FILE", logits.out,
           "Where to write a row of float32 logits for each position")
      ->required();
  add_number(app, "--step", logits.step, 1, max_tokens,
             "Tokens in each forward pass (default all)");
  app.add_flag("--last", logits.last, "Write only the last row of each step");
  add_all_layers_flag(app, logits.load);
  add_load_flags(app, logits.load);
}

void run(const LogitsCommand& command) {
  const auto path = locate(command.model);
  LoadOptions load = command.load;
  load.context = context_for(path, load.context);
  const Model model = Model::load(path, load);
  const std::vector<Token> ids = read_ids(command.ids, model.tokenizer().size());
  const int count = static_cast<int>(ids.size());
  if (count > model.info().context) throw ContextFull(count, model.info().context);
  for (const auto& input : {path, command.ids}) {
    std::error_code absent;
    if (std::filesystem::equivalent(input, command.out, absent)) {
      throw Error(fmt::format("--out would overwrite {}", input.string()));
    }
  }

  const File out = open_file(command.out, "wb");
  Sequence sequence(model);
  for (std::span<const Token> rest = ids; !rest.empty();) {
    const std::size_t size = std::min<std::size_t>(command.step.value_or(count), rest.size());
    sequence.feed(rest.first(size), command.last ? Logits::last : Logits::all);
    const std::span<const float> logits = sequence.logits();
    write(out.get(), {reinterpret_cast<const char*>(logits.data()), logits.size_bytes()});
    rest = rest.subspan(size);
  }
}

}  // namespace

Command define_tokenize(CLI::App& app) { return define_command<TokenizeCommand>(app); }

Command define_logits(CLI::App& app) { return define_command<LogitsCommand>(app); }

}  // namespace carat::cli
