#pragma once

#include <filesystem>
#include <string>

#include "examples/carat/bench/table.h"

namespace carat::cli {

/// The twins that the ladder runs, in a folder of their own that lasts as long as this does.
class LadderTwins {
 public:
  static constexpr const char* bf16 = "BF16";
  static constexpr const char* six_bits = "Q6_K";
  static constexpr const char* four_bits = "qat";
  static constexpr const char* assistant = "assistant";

  /// Makes the empty folder.
  LadderTwins(std::string shape, const std::filesystem::path& parent);
  LadderTwins(const LadderTwins&) = delete;
  LadderTwins& operator=(const LadderTwins&) = delete;
  ~LadderTwins();

  /// Says how much disk they need, writes them if there is that much, and attests each by name.
  Report write_all() const;

  std::filesystem::path path(const std::string& name) const;

 private:
  std::string shape_;
  std::filesystem::path folder_;
};

}  // namespace carat::cli
