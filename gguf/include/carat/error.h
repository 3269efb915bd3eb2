#pragma once

#include <stdexcept>

namespace carat {

/// The base of every exception that carat throws for bad input or missing resources.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace carat
