#pragma once

#include <stdexcept>

#include "carat/export.h"

namespace carat {

/// The base of every exception that carat throws for bad input or missing resources.
class CARAT_EXPORT Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace carat
