#pragma once

#include <vector>

#include "carat/model.h"

namespace carat::test {

/// The devices and kernels on which each case of `carat_engine_tests` runs. Whichever test program
/// links that library defines this.
std::vector<LoadOptions> targets();

}  // namespace carat::test
