#include <fmt/format.h>

#include "carat/gguf.h"
#include "gguf/printable.h"
#include "gguf/shards.h"

namespace carat::gguf {

struct File::State {
  explicit State(const std::filesystem::path& source)
      : path(source), shards(open_shards(source)), header(join(shards)) {}

  std::filesystem::path path;
  Shards shards;
  Header header;
};

File::File(const std::filesystem::path& path) : state_(std::make_shared<const State>(path)) {}

const std::filesystem::path& File::path() const { return state_->path; }

std::span<const Value> File::metadata() const { return state_->header.metadata; }

std::span<const Tensor> File::tensors() const { return state_->header.tensors; }

const Value* File::find(std::string_view key) const {
  const auto& index = state_->header.key_index;
  const auto found = index.find(key);
  return found == index.end() ? nullptr : &metadata()[found->second];
}

const Tensor* File::find_tensor(std::string_view name) const {
  const auto& index = state_->header.tensor_index;
  const auto found = index.find(name);
  return found == index.end() ? nullptr : &tensors()[found->second];
}

const Value& File::at(std::string_view key) const {
  if (const Value* value = find(key)) return *value;
  throw Error(fmt::format("{}: key '{}' is missing", path().string(), printable(key)));
}

const Tensor& File::tensor(std::string_view name) const {
  if (const Tensor* found = find_tensor(name)) return *found;
  throw Error(fmt::format("{}: tensor '{}' is missing", path().string(), printable(name)));
}

}  // namespace carat::gguf
