#pragma once

#include "carat/chat.h"

namespace carat::cli {

/// Talks with the person at the terminal until they leave.
void converse(const Model& model, Chat& chat);

}  // namespace carat::cli
