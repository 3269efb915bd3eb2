// Reads a GGUF file's metadata, with errors that name the key, what was expected and what was
// found.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "carat/gguf.h"

namespace carat {

/// The values that an integer key may have.
struct Range {
  int min = 0;
  int max = 0;
  int multiple = 1;
};

/// The metadata keys under one prefix, such as "gemma4.".
class Keys {
 public:
  Keys(const gguf::File& file, std::string prefix) : file_(file), prefix_(std::move(prefix)) {}

  int integer(std::string_view key, Range range, std::optional<int> if_absent = {}) const {
    if (if_absent && file_.find(full(key)) == nullptr) return *if_absent;
    return checked(key, file_.get<int>(full(key)), range);
  }

  std::vector<int> integers(std::string_view key, int count, Range range) const {
    std::vector<int> values = file_.at(full(key)).as_vector<int>(count);
    for (const int value : values) checked(key, value, range);
    return values;
  }

  std::vector<bool> flags(std::string_view key, int count) const {
    return file_.at(full(key)).as_vector<bool>(count);
  }

  float positive(std::string_view key) const {
    const auto value = file_.get<float>(full(key));
    if (!std::isnormal(value) || value < 0) fail(key, "a positive number", fmt::to_string(value));
    return value;
  }

  float positive_or_zero(std::string_view key) const {
    return file_.get<float>(full(key), 0) == 0 ? 0 : positive(key);
  }

  [[noreturn]] void fail(std::string_view key, std::string_view expected,
                         std::string_view found) const {
    throw Error(fmt::format("{}: key '{}': expected {}, found {}", file_.path().string(), full(key),
                            expected, found));
  }

 private:
  std::string full(std::string_view key) const { return prefix_ + std::string(key); }

  int checked(std::string_view key, int value, Range range) const {
    if (value >= range.min && value <= range.max && value % range.multiple == 0) return value;
    std::string expected = fmt::to_string(range.min);
    if (range.max != range.min) expected += fmt::format(" to {}", range.max);
    if (range.multiple > 1) expected += fmt::format(" in steps of {}", range.multiple);
    fail(key, expected, fmt::to_string(value));
  }

  const gguf::File& file_;
  std::string prefix_;
};

}  // namespace carat
