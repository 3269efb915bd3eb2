#include "engine/model/tensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "gguf/printable.h"

namespace carat {
namespace {

std::string full_name(const std::string& name) {
  for (const char* suffix : {".scale", ".per_expert_scale", ".bias", ".std_bias", ".std_scale",
                             ".clamp_data", "put_min", "put_max"}) {
    if (name.ends_with(suffix)) return name;
  }
  return name + ".weight";
}

/// Writers differ in whether they keep trailing sizes of 1.
std::vector<std::int64_t> trimmed(std::vector<std::int64_t> shape) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

}  // namespace

kernels::Vector Tensors::floats(const std::string& name, const std::vector<std::int64_t>& shape) {
  const gguf::Tensor& tensor = take(name, shape, Use::whole);
  if (tensor.type != gguf::TensorType::f32)
    fail(tensor.name, "type F32", gguf::type_info(tensor.type).name);
  return {reinterpret_cast<const float*>(tensor.data.data()), tensor.data.size() / sizeof(float)};
}

kernels::Matrix Tensors::matrix(const std::string& name, int inputs, int outputs, Use use) {
  const gguf::Tensor& tensor = take(name, {inputs, outputs}, use);
  return {format_of(tensor), outputs, inputs, tensor.data.data()};
}

kernels::Matrix Tensors::stack(const std::string& name, int inputs, int outputs, int count) {
  const gguf::Tensor& tensor = take(name, {inputs, outputs, count}, Use::whole);
  return {format_of(tensor), outputs * count, inputs, tensor.data.data()};
}

kernels::Matrix Tensors::filters(const std::string& name, int side, int channels, int outputs) {
  const gguf::Tensor& tensor = take(name, {side, side, channels, outputs}, Use::whole);
  return {format_of(tensor), outputs, side * side * channels, tensor.data.data()};
}

void Tensors::ignore(const std::string& name) {
  if (const gguf::Tensor* tensor = find(name)) uses_[tensor] = Use::nothing;
}

void Tensors::refuse_unknown(std::string_view prefix) const {
  for (const gguf::Tensor& tensor : file_.tensors()) {
    if (tensor.name.starts_with(prefix) && !uses_.contains(&tensor))
      fail(tensor.name, "only the tensors of this model's layers", "this unknown one");
  }
}

std::vector<std::span<const std::byte>> Tensors::data(Use wanted) const {
  std::vector<std::span<const std::byte>> ranges;
  for (const auto& [tensor, use] : uses_) {
    if (use == wanted) ranges.push_back(tensor->data);
  }
  return ranges;
}

void Tensors::fail(std::string_view name, std::string_view expected, std::string_view found) const {
  throw Error(fmt::format("{}: tensor '{}': expected {}, found {}", file_.path().string(),
                          gguf::printable(name), expected, found));
}

const gguf::Tensor* Tensors::find(const std::string& name) const {
  return file_.find_tensor(full_name(name));
}

const gguf::Tensor& Tensors::take(const std::string& name, const std::vector<std::int64_t>& shape,
                                  Use use) {
  const gguf::Tensor& tensor = file_.tensor(full_name(name));
  if (trimmed(tensor.shape) != trimmed(shape)) {
    fail(tensor.name, fmt::format("shape {}", fmt::join(shape, " x ")),
         fmt::format("{}", fmt::join(tensor.shape, " x ")));
  }
  uses_[&tensor] = use;
  return tensor;
}

kernels::Format Tensors::format_of(const gguf::Tensor& tensor) const {
  const std::string_view type = gguf::type_info(tensor.type).name;
  for (const kernels::FormatInfo& info : kernels::formats) {
    if (type == info.name) return info.format;
  }
  throw Error(fmt::format("{}: tensor '{}': carat does not run the type {}; use {}",
                          file_.path().string(), gguf::printable(tensor.name), type, alternative_));
}

}  // namespace carat
