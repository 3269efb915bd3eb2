#pragma once

#include <map>
#include <string>
#include <vector>

#include "carat/gguf.h"
#include "kernels/format.h"

namespace carat {

/// How much of a tensor has to stay in memory.
enum class Use { whole, one_row, nothing };

/// Finds a file's tensors by their name and expected shape, and remembers which were asked for. A
/// name is given without its ".weight". The parser has already checked that each tensor's data is
/// aligned, lies inside the file, and is whole blocks.
class Tensors {
 public:
  /// `alternative` names a file to suggest if this one has a type that the kernels lack.
  Tensors(const gguf::File& file, std::string alternative)
      : file_(file), alternative_(std::move(alternative)) {}

  bool has(const std::string& name) const { return find(name) != nullptr; }

  /// Returns an F32 tensor of any shape.
  kernels::Vector floats(const std::string& name, const std::vector<std::int64_t>& shape);
  kernels::Vector vector(const std::string& name, int size) { return floats(name, {size}); }
  kernels::Matrix matrix(const std::string& name, int inputs, int outputs, Use use = Use::whole);
  /// Returns `count` matrices, such as MoE experts, as one with all their rows.
  kernels::Matrix stack(const std::string& name, int inputs, int outputs, int count);
  /// Returns the square filters of a convolution, one in each row.
  kernels::Matrix filters(const std::string& name, int side, int channels, int outputs);

  void ignore(const std::string& name);

  /// Throws Error if a tensor under `prefix` was never asked for. Ignoring one, such as a scale,
  /// would silently give wrong output.
  void refuse_unknown(std::string_view prefix = "blk.") const;

  /// Returns the bytes of each tensor that has this use, in the file's order.
  std::vector<std::span<const std::byte>> data(Use wanted) const;

  [[noreturn]] void fail(std::string_view name, std::string_view expected,
                         std::string_view found) const;

 private:
  const gguf::Tensor* find(const std::string& name) const;
  const gguf::Tensor& take(const std::string& name, const std::vector<std::int64_t>& shape,
                           Use use);
  kernels::Format format_of(const gguf::Tensor& tensor) const;

  const gguf::File& file_;
  std::string alternative_;
  std::map<const gguf::Tensor*, Use> uses_;
};

}  // namespace carat
