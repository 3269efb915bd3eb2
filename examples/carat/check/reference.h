// Gemma 4 as plain f32 arithmetic. It reads the file for itself, and shares nothing with the engine
// but the GGUF parser and the descriptions of the block formats.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "carat/tokenizer.h"
#include "examples/carat/check/weights.h"

namespace carat::check {

enum class Precision : std::uint8_t {
  exact,
  /// Rounds wherever sound kernels may: a matmul's input to 8-bit blocks and to bf16, and queries,
  /// keys and values to f16. This shows how much error rounding alone causes in a given file.
  rounded,
  rounded_q8_cache,  ///< also rounds keys and values to 8-bit blocks
};

/// The forward pass over one text, which the caller takes through the layers in order.
class Reference {
 public:
  Reference(FileWeights& weights, std::span<const Token> tokens, Precision precision);

  int layer_count() const { return static_cast<int>(sliding_.size()); }
  bool is_sliding(int l) const { return sliding_[l]; }
  int kv_layers() const { return layer_count() - key("attention.shared_kv_layers", 0); }
  int experts_used() const { return key("expert_count", 0) > 0 ? key("expert_used_count", 0) : 0; }

  /// The input of the first layer, with a row for each position.
  const Matrix& embedding() const { return embedding_; }

  /// Takes the layer's input at every position, and returns its output at `positions`. To show what
  /// a wrong sliding window would give, `extra_window` tokens are added to it.
  Matrix layer(int l, const Matrix& input, std::span<const int> positions, int extra_window = 0);

  /// The MoE router's scores in the last call of `layer`. Empty in a dense model.
  const Matrix& router_scores() const { return router_scores_; }

  /// Takes outputs of the last layer.
  Matrix logits(const Matrix& x);

 private:
  struct KvCache {
    Matrix keys;
    Matrix values;
  };

  void store_keys_and_values(const Matrix& h);
  Matrix attention(const Matrix& h, std::span<const int> positions, int window);
  Matrix moe(const Matrix& x);
  Matrix expert(int e, const Matrix& h);
  Matrix per_layer_input(std::span<const int> positions);

  Matrix rms(Matrix x, Eigen::Index size) const;
  Matrix norm(const Matrix& x, const std::string& weights) const;
  Matrix rope(Matrix x, std::span<const int> positions) const;
  Matrix matmul(const Matrix& x, const std::string& weights, int part = 0, int parts = 1);
  Matrix as_f16(const Matrix& x) const;
  Matrix as_cached(const Matrix& x) const;

  /// These two look among the current layer's tensors first. ".weight" is left out of a name.
  const gguf::Tensor* find(const std::string& name) const;
  const gguf::Tensor& tensor(const std::string& name) const;
  Eigen::Index head_size() const { return tensor("attn_q_norm").shape.front(); }

  template <typename T>
  T key(const std::string& name, T if_absent) const {
    return weights_.file().get<T>("gemma4." + name, if_absent);
  }

  FileWeights& weights_;
  Precision precision_;
  std::vector<bool> sliding_;  ///< for each layer
  int l_ = 0;                  ///< the current layer
  Matrix embedding_;
  Matrix per_layer_embedding_;
  std::array<KvCache, 2> caches_;  ///< the latest of a global layer, and of a sliding one
  Matrix router_scores_;
};

}  // namespace carat::check
