// Catch2, version 2 or 3.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#define CARAT_CATCH_CONTAINS ContainsSubstring
#else
#include <catch2/catch.hpp>
#define CARAT_CATCH_CONTAINS Contains
#endif

#include <string>

namespace carat::test {

/// Matches a string, or an exception's message, that holds `part`.
inline auto contains(const std::string& part) {
  return Catch::Matchers::CARAT_CATCH_CONTAINS(part);
}

}  // namespace carat::test
