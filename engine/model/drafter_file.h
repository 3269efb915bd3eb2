// Google's assistants, in the three layouts that converters have given them.
#pragma once

#include "engine/model/weights.h"

namespace carat {

bool is_assistant(const gguf::File& file);

/// Makes the file's assistant part of `target`. Throws Error, naming the field, unless it suits it.
void add_assistant(const gguf::File& file, Weights& target);

}  // namespace carat
