#pragma once

#include "carat/carat.h"
#include "tests/engine/compare.h"
#include "tests/engine/models.h"
#include "tests/engine/targets.h"
#include "tests/support/catch.h"

/// Runs the rest of the test case once for each target, as `LoadOptions options`.
#define CARAT_FOR_EACH_TARGET(options)                                           \
  ::carat::LoadOptions options = GENERATE(from_range(::carat::test::targets())); \
  CAPTURE((options).isa, (options).gpu_isa)
