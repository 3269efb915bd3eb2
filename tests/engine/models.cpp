#include "tests/engine/models.h"

#include <fmt/format.h>

#include <map>

#include <algorithm>
#include <cstdio>

#include "examples/carat/synth/model.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {
namespace {

const TemporaryFolder& folder() {
  static const TemporaryFolder folder;
  return folder;
}

std::string full_name(const std::string& tensor) {
  const bool has_suffix = tensor.ends_with(".scale") || tensor.ends_with(".per_expert_scale") ||
                          tensor.ends_with("bias") || tensor.ends_with(".std_scale") ||
                          tensor.ends_with("put_min") || tensor.ends_with("put_max") ||
                          tensor == "masked_embd_ordering" || tensor == "v.clamp_data";
  return has_suffix ? tensor : tensor + ".weight";
}

ModelSize ratio_shape(int sliding_ratio, int global_ratio) {
  const int heads = std::max(sliding_ratio, global_ratio);
  return {.short_name = "ratio",
          .layers = 2,
          .width = 256,
          .ffn_width = 288,
          .heads = heads,
          .sliding_kv_heads = heads / sliding_ratio,
          .global_kv_heads = heads / global_ratio,
          .global_every = 2,
          .window = 100,
          .vocabulary = vocabulary_size};
}

/// Writes the dense model with some norms of every layer multiplied by a factor.
std::filesystem::path write_rescaled(const std::string& types,
                                     const std::map<std::string, float>& factors) {
  EditedModel model("tiny-dense." + types);
  for (int layer = 0; layer < 4; ++layer) {
    for (const auto& [norm, factor] : factors) {
      for (float& weight : model.tensor(fmt::format("blk.{}.{}", layer, norm)).floats())
        weight *= factor;
    }
  }
  return model.save();
}

/// Has residuals near 1e4, norm weights near 1e3 and GeGLU products near 1e6, which overflow f16.
std::filesystem::path write_extreme(const std::string& types) {
  return write_rescaled(types, {{"attn_norm", 1e3},
                                {"ffn_norm", 1e3},
                                {"post_attention_norm", 1e4},
                                {"post_ffw_norm", 1e4}});
}

/// Has activations so small that RMSNorm's epsilon shows in the logits.
std::filesystem::path write_faint(const std::string& types) {
  return write_rescaled(types, {{"attn_norm", 0.01}, {"ffn_norm", 0.1}});
}

}  // namespace

std::vector<std::string> reference_models() {
  std::vector<std::string> names = {"tiny-dense.F32", "tiny-dense.qat",  "tiny-moe.F32",
                                    "tiny-moe.qat",   "tiny-moe.Q4_K_M", "extreme.F32",
                                    "extreme.F16",    "extreme.qat",     "ratio-1-16.F32",
                                    "ratio-16-1.F32", "ratio-8-8.F32",   "faint.F32"};
  for (const std::string& types : synthetic::type_names())
    names.push_back((types == "Q4_K_M" ? "tiny-dense." : "tiny-e.") + types);
  return names;
}

std::filesystem::path model_path(const std::string& name) {
  std::filesystem::path path = folder() / (name + ".gguf");
  if (exists(path)) return path;

  const std::size_t dot = name.find('.');
  const synthetic::Options options = {.shape = name.substr(0, dot), .types = name.substr(dot + 1)};
  if (int sliding = 0, global = 0;
      std::sscanf(name.c_str(), "ratio-%d-%d", &sliding, &global) == 2) {
    synthetic::write_shape(path, ratio_shape(sliding, global), options);
  } else if (const std::string kind = "assistant-"; name.starts_with(kind)) {
    synthetic::write_assistant(path, {options.shape.substr(kind.size()), options.types});
  } else if (const std::string prefix = "mmproj-"; name.starts_with(prefix)) {
    synthetic::write_mmproj(path, {options.shape.substr(prefix.size()), options.types});
  } else if (options.shape == "extreme") {
    rename(write_extreme(options.types), path);
  } else if (options.shape == "faint") {
    rename(write_faint(options.types), path);
  } else {
    synthetic::write(path, options);
  }
  return path;
}

std::vector<Token> sample_tokens(int count, int variant) {
  constexpr Token bos = 2;
  constexpr int first_ordinary = 494;
  std::vector<Token> tokens(count, bos);
  for (int i = 1; i < count; ++i)
    tokens[i] =
        first_ordinary + (i * i + 613 * i + 101 * variant) % (vocabulary_size - first_ordinary);
  return tokens;
}

std::span<float> EditedModel::Tensor::floats() {
  return {reinterpret_cast<float*>(data.data()), data.size() / sizeof(float)};
}

std::span<std::byte> EditedModel::Tensor::row(int index) {
  const std::size_t row_bytes = data.size() / shape.back();
  return std::span(data).subspan(index * row_bytes, row_bytes);
}

EditedModel::EditedModel(const std::string& name) : source_(model_path(name)) {
  for (const gguf::Value& value : source_.metadata()) set(std::string(value.key()), value);
  for (const gguf::Tensor& tensor : source_.tensors()) {
    tensors_[std::string(tensor.name)] = {
        tensor.type, tensor.shape, {tensor.data.begin(), tensor.data.end()}};
  }
}

EditedModel& EditedModel::erase_key(const std::string& key) {
  keys_.erase(key);
  return *this;
}

EditedModel::Tensor& EditedModel::tensor(const std::string& name) {
  return tensors_.at(full_name(name));
}

EditedModel& EditedModel::erase_tensor(const std::string& name) {
  tensors_.erase(full_name(name));
  return *this;
}

EditedModel& EditedModel::copy_tensor(const std::string& from, const std::string& to) {
  tensors_[full_name(to)] = tensor(from);
  return *this;
}

EditedModel& EditedModel::zero_tensor(const std::string& name, gguf::TensorType type,
                                      const std::vector<std::int64_t>& shape) {
  const gguf::TensorTypeInfo info = gguf::type_info(type);
  std::size_t weights = 1;
  for (const std::int64_t size : shape) weights *= size;
  tensors_[full_name(name)] = {
      type, shape, std::vector<std::byte>(weights / info.block_weights * info.block_bytes)};
  return *this;
}

std::filesystem::path EditedModel::save() const {
  static int saved = 0;
  std::filesystem::path path = folder() / fmt::format("edited-{}.gguf", ++saved);
  gguf::Writer writer(path);
  for (const auto& [key, write] : keys_) write(writer);
  for (const auto& [name, tensor] : tensors_) writer.add_tensor(name, tensor.type, tensor.shape);
  for (const auto& [name, tensor] : tensors_) writer.write(tensor.data);
  writer.finish();
  return path;
}

}  // namespace carat::test
