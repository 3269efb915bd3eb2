// From filters to the cases that they pick.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "carat/gguf.h"

namespace carat::cli::trials {

inline constexpr int max_rows = 4096;
inline constexpr int max_depth = 262144;

enum class Kind { product, attention, gather, sampling };
inline constexpr std::array<std::string_view, 4> kind_names = {"product", "attention", "gather",
                                                               "sampling"};

struct Case {
  Kind kind = Kind::product;
  std::string shape;  ///< such as "e2b up"
  int outputs = 0;    ///< floats in a row, or the tokens that sampling picks
  int inputs = 0;     ///< floats in a row; for attention, of keys; a gather has none
  gguf::TensorType type = gguf::TensorType::f32;
  int rows = 1;

  int head_size = 0;
  int window = 0;
  int depth = 0;

  std::string_view kernel() const { return kind_names[static_cast<int>(kind)]; }

  /// Such as "e2b up 6144x1536".
  std::string label() const;

  /// Of the weights, cache or logits, which come from memory. The rest stays in the caches.
  double bytes() const;

  /// Two for a multiply-add; one for a weight that is gathered or a logit that is compared.
  double flops() const;

  bool operator==(const Case&) const = default;
};

/// An empty list lets everything through.
struct Filters {
  std::vector<std::string> kernels;
  std::vector<std::string> sizes = {"e2b"};
  std::vector<std::string> shapes;
  std::vector<std::string> types = {"Q4_0", "Q6_K"};
  std::vector<int> rows = {1, 8, 512};
  std::vector<int> depths = {512, 4096};
};

/// Throws Error for an unknown name, or if nothing is left.
std::vector<Case> list_cases(const Filters& filters);

}  // namespace carat::cli::trials
