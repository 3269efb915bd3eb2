#pragma once

#include <string>
#include <variant>
#include <vector>

#include "carat/error.h"
#include "examples/carat/bench/bench.h"
#include "examples/carat/bench/kernels/kernels.h"
#include "examples/carat/chat/chat.h"
#include "examples/carat/cli/inspect.h"
#include "examples/carat/cli/logits.h"
#include "examples/carat/cli/pull.h"
#include "examples/carat/cli/tokenize.h"
#include "examples/carat/server/serve.h"
#include "examples/carat/synth/synth.h"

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
