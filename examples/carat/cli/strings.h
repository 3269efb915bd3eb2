// The program uses the hub's helpers for ASCII text.
#pragma once

#include "engine/hub/text.h"

namespace carat::cli {

using hub::format_size;
using hub::is_alphanumeric;
using hub::is_one_of;
using hub::lower_case;
using hub::to_number;
using hub::trim;

}  // namespace carat::cli
