// The GGUF format, shared by the parser and the writer. Numbers are little-endian and nothing in
// the header is aligned.
//
//   file     "GGUF" | version u32 | tensors u64 | keys u64 | entry... | tensor... | pad | data
//   string   length u64 | bytes
//   entry    key string | type u32 | value
//            key string | 9    u32 | type u32 | count u64 | value...
//   tensor   name string | rank u32 | size u64... | type u32 | offset into data u64
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "carat/gguf.h"

namespace carat::gguf {

static_assert(std::endian::native == std::endian::little && sizeof(std::size_t) == 8,
              "tensors are used in place, which takes a little-endian 64-bit machine");

inline constexpr std::string_view magic = "GGUF";
inline constexpr std::uint32_t oldest_version = 2;  // version 1 had 32-bit counts
inline constexpr std::uint32_t newest_version = 3;
inline constexpr std::uint32_t array_code = 9;
inline constexpr std::string_view alignment_key = "general.alignment";
inline constexpr std::uint64_t default_alignment = 32;

// Each limit is far above the largest published model. They bound the time and memory that a
// damaged header can cost.
inline constexpr std::uint64_t max_keys = 1 << 16;
inline constexpr std::uint64_t max_tensors = 1 << 16;
inline constexpr std::uint64_t max_shards = 1 << 12;
inline constexpr std::uint64_t max_name_bytes = 65535;
inline constexpr std::uint64_t max_array_size = 1 << 24;
inline constexpr std::uint64_t max_string_bytes = 1 << 28;
inline constexpr std::uint64_t max_rank = 4;
inline constexpr std::uint64_t max_tensor_weights = std::uint64_t{1} << 44;
inline constexpr std::uint64_t min_alignment = 8;
inline constexpr std::uint64_t max_alignment = 1 << 20;

/// The bytes of one element; 0 for a string, whose size varies.
std::size_t element_bytes(ValueType type);

/// Returns why this type and shape are invalid, or an empty string if they are valid.
std::string tensor_error(TensorType type, std::span<const std::int64_t> shape);

/// The size of a valid tensor.
std::uint64_t tensor_bytes(TensorType type, std::span<const std::int64_t> shape);

/// Returns why this alignment is invalid, or an empty string if it is valid.
std::string alignment_error(std::uint64_t alignment);

constexpr std::uint64_t round_up(std::uint64_t size, std::uint64_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

template <typename T>
T load_unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

}  // namespace carat::gguf
