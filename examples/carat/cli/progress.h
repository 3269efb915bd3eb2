#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace carat::cli {

/// A bar with the time left, on stderr if that is a terminal. Quick work never shows it, and it is
/// wiped away at the end.
class ProgressBar {
 public:
  enum class Unit { bytes, tokens };

  ProgressBar(std::string label, Unit unit);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void update(std::uint64_t done, std::uint64_t total);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;
  struct Sample {
    Clock::time_point time;
    std::uint64_t done;
  };

  std::string amount(std::uint64_t count) const;
  std::string pace(Sample now, std::uint64_t total) const;

  std::string label_;
  Unit unit_;
  bool enabled_;
  bool visible_ = false;
  Clock::time_point drawn_ = Clock::now();
  std::optional<Sample> first_;  ///< the pace counts from here, as resumed work starts above zero
};

}  // namespace carat::cli
