#pragma once

#include <stop_token>

#include "carat/chat.h"

namespace carat::cli {

/// Has the chat respond, showing progress on a long prompt, the answer as it comes, and the speeds.
Finish print_answer(Chat& chat, const std::stop_token& stop = {});

}  // namespace carat::cli
