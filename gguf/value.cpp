#include <fmt/format.h>

#include <optional>
#include <utility>

#include "carat/gguf.h"
#include "gguf/layout.h"
#include "gguf/printable.h"

namespace carat::gguf {
namespace {

/// Holds both an i64 and a u64.
struct Integer {
  std::uint64_t bits = 0;
  bool negative = false;

  std::int64_t as_signed() const { return static_cast<std::int64_t>(bits); }
};

template <typename T>
Integer widen(std::string_view bytes, std::size_t index) {
  const T value = load_unaligned<T>(bytes.data() + index * sizeof(T));
  return {static_cast<std::uint64_t>(value), std::cmp_less(value, 0)};
}

std::optional<Integer> integer_at(ValueType type, std::string_view bytes, std::size_t index) {
  // clang-format off
  switch (type) {
    case ValueType::u8: return widen<std::uint8_t>(bytes, index);
    case ValueType::i8: return widen<std::int8_t>(bytes, index);
    case ValueType::u16: return widen<std::uint16_t>(bytes, index);
    case ValueType::i16: return widen<std::int16_t>(bytes, index);
    case ValueType::u32: return widen<std::uint32_t>(bytes, index);
    case ValueType::i32: return widen<std::int32_t>(bytes, index);
    case ValueType::u64: return widen<std::uint64_t>(bytes, index);
    case ValueType::i64: return widen<std::int64_t>(bytes, index);
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

void Value::for_each_string(const std::function<void(std::string_view)>& visit) const {
  if (type_ != ValueType::string) fail("a string", type_name(type_));
  // The parser has checked every length.
  for (std::string_view rest = bytes_; !rest.empty();) {
    const auto length = load_unaligned<std::uint64_t>(rest.data());
    visit(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
}

double Value::real(std::size_t index) const {
  const char* element = bytes_.data() + index * element_bytes(type_);
  if (type_ == ValueType::f32) return load_unaligned<float>(element);
  if (type_ == ValueType::f64) return load_unaligned<double>(element);
  const std::optional<Integer> value = integer_at(type_, bytes_, index);
  if (!value) fail("a number", type_name(type_));
  return value->negative ? static_cast<double>(value->as_signed())
                         : static_cast<double>(value->bits);
}

bool Value::truth(std::size_t index) const {
  if (type_ == ValueType::boolean) return bytes_[index] != 0;
  if (!integer_at(type_, bytes_, index)) fail("a bool", type_name(type_));
  return integer(index, 0, 1) != 0;
}

std::uint64_t Value::integer(std::size_t index, std::int64_t min, std::uint64_t max) const {
  const std::optional<Integer> value = integer_at(type_, bytes_, index);
  if (!value) fail("an integer", type_name(type_));
  if (value->negative ? value->as_signed() < min : value->bits > max) {
    fail(fmt::format("an integer from {} to {}", min, max),
         value->negative ? fmt::to_string(value->as_signed()) : fmt::to_string(value->bits));
  }
  return value->bits;
}

void Value::expect_size(std::size_t count) const {
  if (size_ == count) return;
  fail(count == 1 ? "one value" : fmt::format("{} values", count),
       fmt::format("an array of {}", size_));
}

void Value::fail(std::string_view expected, std::string_view found) const {
  throw Error(fmt::format("{}: key '{}': expected {}, found {}", file_name_, printable(key_),
                          expected, found));
}

}  // namespace carat::gguf
