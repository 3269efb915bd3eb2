// A command is a struct of its settings, with `add_flags` to fill it and `run` to carry it out.
#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}
