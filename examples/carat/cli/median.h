#pragma once

#include <algorithm>
#include <vector>

namespace carat::cli {

/// Returns the middle one of one or more values, or the mean of the middle two.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace carat::cli
