#include "examples/carat/check/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace carat::check {
namespace {

float root(Eigen::Index n) { return std::sqrt(static_cast<float>(n)); }

/// Returns gelu(gate) * up, with the tanh approximation of GELU.
Matrix geglu(const Matrix& gate, const Matrix& up) {
  const auto x = gate.array();
  return 0.5F * x * (1 + (0.7978845608F * (x + 0.044715F * x.cube())).tanh()) * up.array();
}

Eigen::RowVectorXf softmax(const Eigen::RowVectorXf& scores) {
  const Eigen::RowVectorXf powers = (scores.array() - scores.maxCoeff()).exp();
  return powers / powers.sum();
}

/// Rounds each block of 32 values to multiples of its largest / 127.
Matrix round_to_8_bits(Matrix x) {
  for (Eigen::Index first = 0; first < x.size(); first += 32) {
    Eigen::Map<Eigen::Array<float, 32, 1>> block(x.data() + first);
    if (const float step = block.abs().maxCoeff() / 127; step > 0)
      block = (block / step).rint() * step;
  }
  return x;
}

/// Rounds a matmul's input as kernels may: to bf16 unless the weights are F32, and before that to 8
/// bits if they are quantised.
Matrix round_input(Matrix x, gguf::TensorType weights) {
  if (weights == gguf::TensorType::f32) return x;
  if (gguf::type_info(weights).block_weights > 1) x = round_to_8_bits(std::move(x));
  return x.cast<Eigen::bfloat16>().cast<float>();
}

}  // namespace

Reference::Reference(FileWeights& weights, std::span<const Token> tokens, Precision precision)
    : weights_(weights),
      precision_(precision),
      sliding_(weights.file()
                   .at("gemma4.attention.sliding_window_pattern")
                   .as_vector<bool>(key("block_count", 0))) {
  embedding_ = weights.gather(tensor("token_embd"), tokens) * root(key("embedding_length", 0));
  if (const int width = key("embedding_length_per_layer_input", 0); width > 0)
    per_layer_embedding_ = weights.gather(tensor("per_layer_token_embd"), tokens) * root(width);
}

Matrix Reference::layer(int l, const Matrix& input, std::span<const int> positions,
                        int extra_window) {
  l_ = l;
  if (l < kv_layers()) store_keys_and_values(norm(input, "attn_norm"));

  const int window = sliding_[l] ? key("attention.sliding_window", 0) + extra_window : input.rows();
  Matrix x = select_rows(input, positions);
  x += norm(attention(norm(x, "attn_norm"), positions, window), "post_attention_norm");

  const Matrix h = norm(x, "ffn_norm");
  Matrix ffn = matmul(geglu(matmul(h, "ffn_gate"), matmul(h, "ffn_up")), "ffn_down");
  if (experts_used() > 0) ffn = norm(ffn, "post_ffw_norm_1") + norm(moe(x), "post_ffw_norm_2");
  x += norm(ffn, "post_ffw_norm");

  if (per_layer_embedding_.size() > 0) {
    const Matrix gated = geglu(matmul(x, "inp_gate"), per_layer_input(positions));
    x += norm(matmul(gated, "proj"), "post_norm");
  }
  if (const gguf::Tensor* scale = find("layer_output_scale")) x *= FileWeights::vector(*scale)[0];
  return x;
}

Matrix Reference::logits(const Matrix& x) {
  Matrix logits = matmul(norm(x, "output_norm"), find("output") ? "output" : "token_embd");
  if (const float cap = key("final_logit_softcapping", 0.0F); cap > 0)
    logits = cap * (logits.array() / cap).tanh();
  return logits;
}

/// A layer that stores nothing reads what the last layer of its kind has stored. Where there is no
/// attn_v, the projection of the keys gives the values too.
void Reference::store_keys_and_values(const Matrix& h) {
  std::vector<int> positions(h.rows());
  std::iota(positions.begin(), positions.end(), 0);
  const Matrix k = matmul(h, "attn_k");
  const Matrix v = find("attn_v") ? matmul(h, "attn_v") : k;
  caches_[sliding_[l_]] = {as_cached(rope(norm(k, "attn_k_norm"), positions)),
                           as_cached(rms(v, head_size()))};
}

/// Grouped-query attention. The scores are not divided by the root of the head size.
Matrix Reference::attention(const Matrix& h, std::span<const int> positions, int window) {
  const Matrix q = as_f16(rope(norm(matmul(h, "attn_q"), "attn_q_norm"), positions));
  const KvCache& cache = caches_[sliding_[l_]];
  const Eigen::Index size = head_size();
  const Eigen::Index group = q.cols() / cache.keys.cols();

  Matrix heads(q.rows(), q.cols());
#pragma omp parallel for num_threads(weights_.threads())
  for (Eigen::Index head = 0; head < q.cols() / size; ++head) {
    const Matrix keys = cache.keys.middleCols(head / group * size, size);
    const Matrix values = cache.values.middleCols(head / group * size, size);
    const Matrix scores = multiply_transposed(q.middleCols(head * size, size), keys);
    Matrix shares = Matrix::Zero(scores.rows(), scores.cols());
    for (int i = 0; i < q.rows(); ++i) {
      const int seen = std::min(window, positions[i] + 1);  // its own position included
      const int first = positions[i] + 1 - seen;
      shares.row(i).segment(first, seen) = softmax(scores.row(i).segment(first, seen));
    }
    heads.middleCols(head * size, size) = multiply_transposed(shares, values.transpose());
  }
  return matmul(heads, "attn_output");
}

/// Each token goes to the experts with the best scores, weighted by the softmax of those scores.
Matrix Reference::moe(const Matrix& x) {
  router_scores_ = matmul(norm(x, "ffn_gate_inp.scale") / root(x.cols()), "ffn_gate_inp");
  Matrix shares = Matrix::Zero(x.rows(), router_scores_.cols());
  std::vector<std::vector<int>> rows_of(shares.cols());
  for (int row = 0; row < x.rows(); ++row) {
    std::vector<int> best(shares.cols());
    std::iota(best.begin(), best.end(), 0);
    std::ranges::stable_sort(best, std::greater(), [&](int e) { return router_scores_(row, e); });
    Eigen::RowVectorXf chosen(experts_used());
    for (int i = 0; i < chosen.size(); ++i) chosen[i] = router_scores_(row, best[i]);
    chosen = softmax(chosen);
    for (int i = 0; i < chosen.size(); ++i) {
      shares(row, best[i]) = chosen[i];
      rows_of[best[i]].push_back(row);
    }
  }

  const gguf::Tensor* ollama_scales = find("ffn_gate_inp.per_expert_scale");
  const auto scales =
      FileWeights::vector(ollama_scales ? *ollama_scales : tensor("ffn_down_exps.scale"));
  const Matrix h = norm(x, "pre_ffw_norm_2");
  Matrix sum = Matrix::Zero(x.rows(), x.cols());
  for (int e = 0; e < shares.cols(); ++e) {
    const std::vector<int>& rows = rows_of[e];
    if (rows.empty()) continue;
    const Matrix y = expert(e, select_rows(h, rows));
    for (int i = 0; i < y.rows(); ++i)
      sum.row(rows[i]) += shares(rows[i], e) * scales[e] * y.row(i);
  }
  return sum;
}

/// Most files keep an expert's gate and up matrices in one tensor, the gate first.
Matrix Reference::expert(int e, const Matrix& h) {
  const int count = key("expert_count", 0);
  const Matrix activations =
      find("ffn_gate_exps")
          ? geglu(matmul(h, "ffn_gate_exps", e, count), matmul(h, "ffn_up_exps", e, count))
          : geglu(matmul(h, "ffn_gate_up_exps", 2 * e, 2 * count),
                  matmul(h, "ffn_gate_up_exps", 2 * e + 1, 2 * count));
  return matmul(activations, "ffn_down_exps", e, count);
}

/// The per-layer embedding (PLE) of E2B and E4B: the layer's part of a table and of a projection.
Matrix Reference::per_layer_input(std::span<const int> positions) {
  const Matrix x = select_rows(embedding_, positions);
  const Matrix projected = matmul(x, "per_layer_model_proj", l_, layer_count()) / root(x.cols());
  const Matrix table = per_layer_embedding_.middleCols(l_ * projected.cols(), projected.cols());
  return (norm(projected, "per_layer_proj_norm") + select_rows(table, positions)) / root(2);
}

/// Divides each run of `size` values, which is a row or a head, by its root mean square.
Matrix Reference::rms(Matrix x, Eigen::Index size) const {
  const float epsilon = key("attention.layer_norm_rms_epsilon", 0.0F);
  Eigen::Map<Matrix> runs(x.data(), x.size() / size, size);
  for (auto run : runs.rowwise()) run /= std::sqrt(run.squaredNorm() / size + epsilon);
  return x;
}

/// RMSNorm. Unlike earlier Gemmas, it does not add 1 to the weights.
Matrix Reference::norm(const Matrix& x, const std::string& weights) const {
  const auto w = FileWeights::vector(tensor(weights));
  Matrix normed = rms(x, w.size());
  Eigen::Map<Matrix>(normed.data(), x.size() / w.size(), w.size()).array().rowwise() *= w.array();
  return normed;
}

/// RoPE rotates element i of each head with element i + size / 2. Global layers divide the angles
/// by rope_freqs, whose huge entries keep three quarters of the pairs still.
Matrix Reference::rope(Matrix x, std::span<const int> positions) const {
  const Eigen::Index half = head_size() / 2;
  const double base = key(sliding_[l_] ? "rope.freq_base_swa" : "rope.freq_base", 0.0);
  Eigen::ArrayXd frequencies(half);
  for (int i = 0; i < half; ++i) frequencies[i] = std::pow(base, -1.0 * i / half);
  if (!sliding_[l_])
    frequencies /= FileWeights::vector(tensor("rope_freqs")).transpose().array().cast<double>();

  for (int row = 0; row < x.rows(); ++row) {
    const Eigen::ArrayXf cos = (positions[row] * frequencies).cos().cast<float>();
    const Eigen::ArrayXf sin = (positions[row] * frequencies).sin().cast<float>();
    for (Eigen::Index first = 0; first < x.cols(); first += 2 * half) {
      Eigen::Map<Eigen::ArrayXf> head(&x(row, first), 2 * half);
      const Eigen::ArrayXf a = head.head(half);
      const Eigen::ArrayXf b = head.tail(half);
      head << a * cos - b * sin, b * cos + a * sin;
    }
  }
  return x;
}

/// Returns x @ W^T, where W is one of `parts` equal ranges of the tensor's rows.
Matrix Reference::matmul(const Matrix& x, const std::string& weights, int part, int parts) {
  const gguf::Tensor& w = tensor(weights);
  const int rows = std::reduce(w.shape.begin() + 1, w.shape.end(), 1, std::multiplies()) / parts;
  if (precision_ == Precision::exact) return weights_.matmul(x, w, part * rows, rows);
  return weights_.matmul(round_input(x, w.type), w, part * rows, rows);
}

Matrix Reference::as_f16(const Matrix& x) const {
  return precision_ == Precision::exact ? x : Matrix(x.cast<Eigen::half>().cast<float>());
}

Matrix Reference::as_cached(const Matrix& x) const {
  return as_f16(precision_ == Precision::rounded_q8_cache ? round_to_8_bits(x) : x);
}

const gguf::Tensor* Reference::find(const std::string& name) const {
  const std::string full = name.find('.') == std::string::npos ? name + ".weight" : name;
  const gguf::Tensor* own = weights_.file().find_tensor(fmt::format("blk.{}.{}", l_, full));
  return own != nullptr ? own : weights_.file().find_tensor(full);
}

const gguf::Tensor& Reference::tensor(const std::string& name) const {
  if (const gguf::Tensor* found = find(name)) return *found;
  throw Error(fmt::format("{}: there is no tensor '{}'", weights_.file().path().string(), name));
}

}  // namespace carat::check
