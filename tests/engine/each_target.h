#pragma once

#include "carat/carat.h"
#include "tests/engine/compare.h"
#include "tests/engine/models.h"
#include "tests/engine/targets.h"
#include "tests/support/catch.h"

namespace carat::test {

/// Holds the error against the limit for the device that this program tests.
inline bool is_within(double error, const Limit& limit) {
  static const Device device = targets().front().device;
  return is_within(error, limit, device);
}

}  // namespace carat::test

/// Runs the rest of the test case once for each target, as `LoadOptions options`.
#define CARAT_FOR_EACH_TARGET(options)                                           \
  ::carat::LoadOptions options = GENERATE(from_range(::carat::test::targets())); \
  CAPTURE((options).isa, (options).gpu_isa)
