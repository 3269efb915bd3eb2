// The model files that the tests run, written when first asked for and removed at exit.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "carat/gguf.h"
#include "carat/tokenizer.h"

namespace carat::test {

inline constexpr int vocabulary_size = 2048;

/// Returns the names of the models for which the logits of transformers are stored.
std::vector<std::string> reference_models();

/// A name is "<shape>.<types>", such as "tiny-e.qat". Besides the shapes of `carat synth` there are
/// "extreme", with huge activations, and "ratio-<sliding>-<global>", with those GQA ratios.
/// "mmproj-<shape>" is a shape's mmproj, and "assistant-<shape>" its MTP drafter.
std::filesystem::path model_path(const std::string& name);

/// Returns BOS and then ordinary tokens. Different variants differ from the second token on.
std::vector<Token> sample_tokens(int count, int variant = 0);

/// A copy of a model to change and save.
class EditedModel {
 public:
  struct Tensor {
    gguf::TensorType type = gguf::TensorType::f32;
    std::vector<std::int64_t> shape;
    std::vector<std::byte> data;

    std::span<float> floats();
    std::span<std::byte> row(int index);
  };

  explicit EditedModel(const std::string& name);

  template <typename T>
  EditedModel& set(const std::string& key, T value) {
    keys_[key] = [key, value](gguf::Writer& writer) { writer.set(key, value); };
    return *this;
  }
  EditedModel& erase_key(const std::string& key);

  // Tensors are named without ".weight".
  Tensor& tensor(const std::string& name);
  EditedModel& erase_tensor(const std::string& name);
  EditedModel& copy_tensor(const std::string& from, const std::string& to);
  EditedModel& zero_tensor(const std::string& name, gguf::TensorType type,
                           const std::vector<std::int64_t>& shape);

  std::filesystem::path save() const;

 private:
  gguf::File source_;
  std::map<std::string, std::function<void(gguf::Writer&)>> keys_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace carat::test
