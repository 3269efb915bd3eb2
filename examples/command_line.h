#pragma once

#include <string>
#include <variant>
#include <vector>

#include "carat/error.h"
#include "examples/bench/bench.h"
#include "examples/chat/chat.h"
#include "examples/inspect/inspect.h"
#include "examples/kernels/kernels.h"
#include "examples/logits/logits.h"
#include "examples/pull/pull.h"
#include "examples/serve/serve.h"
#include "examples/synth/synth.h"
#include "examples/tokenize/tokenize.h"

namespace carat::cli {

/// What --help and --version ask for.
struct PrintCommand {
  std::string text;
};

void run(const PrintCommand& command);

using Command =
    std::variant<PrintCommand, BenchCommand, ChatCommand, InspectCommand, KernelsCommand,
                 LogitsCommand, PullCommand, ServeCommand, SynthCommand, TokenizeCommand>;

class UsageError : public Error {
 public:
  using Error::Error;
};

/// Takes the arguments after the program's name. Throws UsageError.
Command parse_command_line(std::vector<std::string> arguments);

}  // namespace carat::cli
