// The cases of `carat kernels`: which kernel runs on which shape, and the filters that choose them.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "carat/gguf.h"

namespace carat::cli::kernel_bench {

inline constexpr int max_rows = 4096;
inline constexpr int max_depth = 262144;

enum class KernelKind { matmul, attention, gather, top_k, experts };

/// The kinds as flags and reports spell them.
inline constexpr std::array<std::string_view, 5> kind_names = {"product", "attention", "gather",
                                                               "sampling", "experts"};

struct Case {
  KernelKind kind = KernelKind::matmul;
  std::string shape;  ///< such as "e2b up"
  int outputs = 0;    ///< floats in an output row, or the k of top-k
  int inputs = 0;     ///< floats in an input row, or in a row of keys; 0 for a gather
  gguf::TensorType type = gguf::TensorType::f32;
  int rows = 1;

  int head_size = 0;
  int window = 0;
  int depth = 0;

  int experts = 0;  ///< `outputs` is then the width of one expert's FFN
  int used_experts = 0;

  std::string_view kernel() const { return kind_names[static_cast<int>(kind)]; }

  /// Such as "e2b up 6144x1536".
  std::string label() const;

  /// The bytes of weights, KV cache or logits that are read from memory. The other operands stay
  /// in the processor's caches.
  double bytes() const;

  /// A multiply-add counts as two operations, and gathering a weight or comparing a logit as one.
  double flops() const;

  bool operator==(const Case&) const = default;
};

/// An empty list lets everything through.
struct CaseFilters {
  std::vector<std::string> kernels;
  std::vector<std::string> sizes = {"e2b"};
  std::vector<std::string> shapes;
  std::vector<std::string> types = {"Q4_0", "Q6_K"};
  std::vector<std::string> cache_types = {"F16"};
  std::vector<int> rows = {1, 8, 512};
  std::vector<int> depths = {512, 4096};
};

/// Throws Error for an unknown name, or if no case passes the filters.
std::vector<Case> list_cases(const CaseFilters& filters);

}  // namespace carat::cli::kernel_bench
