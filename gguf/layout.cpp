#include "gguf/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace carat::gguf {
namespace {

// clang-format off
constexpr std::array<TensorTypeInfo, 43> tensor_types = {{
    /*  0 */ {"F32", 1, 4}, {"F16", 1, 2}, {"Q4_0", 32, 18}, {"Q4_1", 32, 20}, {}, {},
    /*  6 */ {"Q5_0", 32, 22}, {"Q5_1", 32, 24}, {"Q8_0", 32, 34}, {"Q8_1", 32, 36},
    /* 10 */ {"Q2_K", 256, 84}, {"Q3_K", 256, 110}, {"Q4_K", 256, 144}, {"Q5_K", 256, 176},
    /* 14 */ {"Q6_K", 256, 210}, {"Q8_K", 256, 292}, {"IQ2_XXS", 256, 66}, {"IQ2_XS", 256, 74},
    /* 18 */ {"IQ3_XXS", 256, 98}, {"IQ1_S", 256, 50}, {"IQ4_NL", 32, 18}, {"IQ3_S", 256, 110},
    /* 22 */ {"IQ2_S", 256, 82}, {"IQ4_XS", 256, 136}, {"I8", 1, 1}, {"I16", 1, 2}, {"I32", 1, 4},
    /* 27 */ {"I64", 1, 8}, {"F64", 1, 8}, {"IQ1_M", 256, 56}, {"BF16", 1, 2}, {}, {}, {},
    /* 34 */ {"TQ1_0", 256, 54}, {"TQ2_0", 256, 66}, {}, {}, {},
    /* 39 */ {"MXFP4", 32, 17}, {"NVFP4", 64, 36}, {"Q1_0", 128, 18}, {"Q2_0", 64, 18},
}};

struct ValueTypeInfo {
  std::string_view name;
  std::size_t bytes = 0;
};

constexpr std::array<ValueTypeInfo, 13> value_types = {{
    /*  0 */ {"u8", 1}, {"i8", 1}, {"u16", 2}, {"i16", 2}, {"u32", 4}, {"i32", 4}, {"f32", 4},
    /*  7 */ {"bool", 1}, {"string", 0}, {}, {"u64", 8}, {"i64", 8}, {"f64", 8},
}};
// clang-format on

template <typename Info, std::size_t size, typename Type>
Info look_up(const std::array<Info, size>& table, Type type) {
  const auto index = static_cast<std::size_t>(type);
  return index < size ? table[index] : Info{};
}

}  // namespace

TensorTypeInfo type_info(TensorType type) { return look_up(tensor_types, type); }

std::string_view type_name(ValueType type) { return look_up(value_types, type).name; }

std::size_t element_bytes(ValueType type) { return look_up(value_types, type).bytes; }

std::string tensor_error(TensorType type, std::span<const std::int64_t> shape) {
  const TensorTypeInfo info = type_info(type);
  if (info.name.empty()) return fmt::format("unknown type {}", static_cast<std::uint32_t>(type));
  if (shape.size() > max_rank) {
    return fmt::format("expected at most {} dimensions, found {}", max_rank, shape.size());
  }
  std::uint64_t weights = 1;
  for (const std::int64_t size : shape) {
    if (size <= 0) {
      return fmt::format("expected positive dimensions, found [{}]", fmt::join(shape, ", "));
    }
    if (static_cast<std::uint64_t>(size) > max_tensor_weights / weights) {
      return fmt::format("expected at most {} weights, found the shape [{}]", max_tensor_weights,
                         fmt::join(shape, ", "));
    }
    weights *= size;
  }
  const std::int64_t row = shape.empty() ? 1 : shape.front();
  if (row % info.block_weights != 0) {
    return fmt::format("expected rows of whole {} blocks of {} weights, found a row of {}",
                       info.name, info.block_weights, row);
  }
  return {};
}

std::uint64_t tensor_bytes(TensorType type, std::span<const std::int64_t> shape) {
  std::uint64_t weights = 1;
  for (const std::int64_t size : shape) weights *= size;
  const TensorTypeInfo info = type_info(type);
  return weights / info.block_weights * info.block_bytes;
}

std::string alignment_error(std::uint64_t alignment) {
  if (std::has_single_bit(alignment) && alignment >= min_alignment && alignment <= max_alignment) {
    return {};
  }
  return fmt::format("expected a power of two from {} to {}, found {}", min_alignment,
                     max_alignment, alignment);
}

}  // namespace carat::gguf
