// Reads and writes GGUF files. Every failure is a carat::Error that names the file and the field.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "carat/error.h"
#include "carat/export.h"

namespace carat::gguf {

/// How a tensor's weights are stored, numbered as in the file. The gaps are withdrawn types.
// clang-format off
enum class TensorType : std::uint32_t {
  f32 = 0, f16, q4_0, q4_1,
  q5_0 = 6, q5_1, q8_0, q8_1, q2_k, q3_k, q4_k, q5_k, q6_k, q8_k,
  iq2_xxs = 16, iq2_xs, iq3_xxs, iq1_s, iq4_nl, iq3_s, iq2_s, iq4_xs,
  i8 = 24, i16, i32, i64, f64, iq1_m, bf16,
  tq1_0 = 34, tq2_0,
  mxfp4 = 39, nvfp4, q1_0, q2_0,
};
// clang-format on

struct TensorTypeInfo {
  std::string_view name;  ///< such as "Q4_0"; empty if the number is no type
  int block_weights = 0;
  int block_bytes = 0;
};

CARAT_EXPORT TensorTypeInfo type_info(TensorType type);

struct Tensor {
  std::string_view name;
  TensorType type = TensorType::f32;
  std::vector<std::int64_t> shape;  ///< up to four positive sizes, the row length first
  std::span<const std::byte> data;  ///< in the mapping, aligned to at least 8 bytes
};

/// The type of a metadata value or of its elements, numbered as in the file.
enum class ValueType { u8, i8, u16, i16, u32, i32, f32, boolean, string, u64 = 10, i64, f64 };

/// Such as "u32".
CARAT_EXPORT std::string_view type_name(ValueType type);

/// One metadata entry: a view into its File.
///
/// It is read as `bool`, `std::string_view`, or any integer or floating-point type. A stored
/// integer converts to each of those that can hold it; any other mismatch throws.
class CARAT_EXPORT Value {
 public:
  std::string_view key() const { return key_; }
  ValueType type() const { return type_; }
  bool is_array() const { return is_array_; }
  /// The number of elements; 1 for a scalar.
  std::size_t size() const { return size_; }

  /// A scalar, or the element of an array of one.
  template <typename T>
  T as() const {
    expect_size(1);
    return as_vector<T>().front();
  }

  /// Every element; a scalar counts as an array of one.
  template <typename T>
  std::vector<T> as_vector() const {
    std::vector<T> elements;
    elements.reserve(size_);
    if constexpr (std::same_as<T, std::string_view>) {
      for_each_string([&](std::string_view text) { elements.push_back(text); });
    } else {
      for (std::size_t i = 0; i < size_; ++i) elements.push_back(number<T>(i));
    }
    return elements;
  }

  /// An array of exactly `count` elements, or a scalar repeated that often.
  template <typename T>
  std::vector<T> as_vector(std::size_t count) const {
    if (!is_array_) return std::vector<T>(count, as<T>());
    expect_size(count);
    return as_vector<T>();
  }

  /// Walks the strings in order, allocating nothing.
  void for_each_string(const std::function<void(std::string_view)>& visit) const;

 private:
  friend class Parser;
  friend class Writer;
  Value() = default;

  template <typename T>
  T number(std::size_t index) const {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::floating_point<T>) {
      return static_cast<T>(real(index));
    } else if constexpr (std::same_as<T, bool>) {
      return truth(index);
    } else {
      return static_cast<T>(integer(index, Limits::min(), Limits::max()));
    }
  }
  double real(std::size_t index) const;
  bool truth(std::size_t index) const;
  /// In two's complement.
  std::uint64_t integer(std::size_t index, std::int64_t min, std::uint64_t max) const;
  void expect_size(std::size_t count) const;
  [[noreturn]] void fail(std::string_view expected, std::string_view found) const;

  std::string_view file_name_;
  std::string_view key_;
  std::string_view bytes_;
  std::size_t size_ = 1;
  ValueType type_ = ValueType::u8;
  bool is_array_ = false;
};

/// A memory-mapped file whose whole header has been checked. Copies share the mapping, which
/// lasts, with every view into it, as long as any of them. Safe to share between threads.
class CARAT_EXPORT File {
 public:
  /// Given any shard of a split model, it finds the others beside it and presents them as one.
  explicit File(const std::filesystem::path& path);

  const std::filesystem::path& path() const;

  /// In the file's order.
  std::span<const Value> metadata() const;
  std::span<const Tensor> tensors() const;

  /// Null if absent.
  const Value* find(std::string_view key) const;
  const Tensor* find_tensor(std::string_view name) const;

  /// Throws if absent.
  const Value& at(std::string_view key) const;
  const Tensor& tensor(std::string_view name) const;

  template <typename T>
  T get(std::string_view key) const {
    return at(key).as<T>();
  }

  template <typename T>
  T get(std::string_view key, T if_absent) const {
    const Value* value = find(key);
    return value != nullptr ? value->as<T>() : if_absent;
  }

 private:
  struct CARAT_HIDDEN State;
  std::shared_ptr<const State> state_;
};

/// Streams a file to disk: `set` the metadata and `add_tensor` each tensor, `write` their data in
/// the same order, then `finish`. Until then, whatever is at `path` stays untouched.
class CARAT_EXPORT Writer {
 public:
  explicit Writer(const std::filesystem::path& path);
  Writer(Writer&& other) noexcept;
  Writer& operator=(Writer&& other) noexcept;
  /// Removes an unfinished file.
  ~Writer();

  /// Stores a number, a `bool` or a string, with the type that it has here. A key is set once.
  template <typename T>
  void set(std::string_view key, const T& value) {
    std::string bytes;
    append(bytes, value);
    set_encoded(key, type_of<T>(), false, 1, bytes);
  }

  template <typename T>
  void set(std::string_view key, const std::vector<T>& values) {
    std::string bytes;
    for (const T& value : values) append(bytes, value);
    set_encoded(key, type_of<T>(), true, values.size(), bytes);
  }

  /// Copies a value of another file.
  void set(std::string_view key, const Value& value);

  /// `shape` has the row length first. Returns the number of bytes that the tensor takes.
  std::size_t add_tensor(std::string_view name, TensorType type,
                         const std::vector<std::int64_t>& shape);

  /// Appends tensor data. Pieces may be of any size; the padding between tensors is added here.
  void write(std::span<const std::byte> data);

  /// Gives the complete file its name.
  void finish();

 private:
  template <typename T>
  static constexpr ValueType type_of() {
    using enum ValueType;
    if constexpr (std::convertible_to<T, std::string_view>) {
      return string;
    } else if constexpr (std::same_as<T, bool>) {
      return boolean;
    } else if constexpr (std::floating_point<T>) {
      static_assert(sizeof(T) == 4 || sizeof(T) == 8, "GGUF has no such type");
      return sizeof(T) == 4 ? f32 : f64;
    } else if constexpr (std::signed_integral<T>) {
      return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
    } else {
      static_assert(std::unsigned_integral<T>, "GGUF has no such type");
      return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? u16 : sizeof(T) == 4 ? u32 : u64;
    }
  }

  template <typename T>
  static void append(std::string& bytes, const T& value) {
    if constexpr (type_of<T>() == ValueType::string) {
      const std::string_view text = value;
      append(bytes, std::uint64_t{text.size()});
      bytes += text;
    } else {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  void set_encoded(std::string_view key, ValueType type, bool is_array, std::size_t size,
                   std::string_view bytes);

  struct CARAT_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace carat::gguf
