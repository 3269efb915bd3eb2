// Loads Google's MTP drafters, in the three layouts that converters have given them.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "engine/model/keys.h"
#include "engine/model/tensors.h"
#include "engine/model/weights.h"
#include "kernels/backend.h"

namespace carat {
namespace {

/// One converter's names for the architecture, and for the keys and tensors that differ.
struct Dialect {
  std::string_view architecture;
  const char* target_width_key;
  const char* pre_projection;
  const char* post_projection;
  const char* centroids;
  const char* ordering;
  bool orders_by_token;  ///< the ordering gives each token's cluster, not each cluster's tokens
};

constexpr std::array dialects = {
    // llama.cpp
    Dialect{"gemma4-assistant", "embedding_length_out", "nextn.pre_projection",
            "nextn.post_projection", "masked_embd_centroids", "masked_embd_ordering", false},
    // ik_llama.cpp
    Dialect{"gemma4_mtp", "backbone_embedding_length", "mtp_pre_proj", "mtp_post_proj",
            "mtp_centroids", "mtp_token_ordering.weight", true},
    // AtomicBot's fork of llama.cpp
    Dialect{"gemma4_assistant", "n_embd_backbone", "mtp.pre_projection", "mtp.post_projection",
            "mtp.centroids", "mtp.token_ordering.weight", false},
};

constexpr int usual_clusters_used = 32;

const Dialect* dialect_of(const gguf::File& file) {
  const auto architecture = file.get<std::string_view>("general.architecture");
  const auto* found = std::ranges::find(dialects, architecture, &Dialect::architecture);
  return found == dialects.end() ? nullptr : found;
}

template <typename Number>
void read_indices(const gguf::Tensor& tensor, int end, std::vector<std::int32_t>& indices) {
  for (std::size_t at = 0; at < tensor.data.size(); at += sizeof(Number)) {
    Number number;
    std::memcpy(&number, &tensor.data[at], sizeof number);
    const bool is_index = number >= 0 && number < static_cast<Number>(end);
    if (is_index) indices.push_back(static_cast<std::int32_t>(number));
  }
}

/// Returns the tensor's numbers that lie in [0, end). Converters store them in several types.
std::vector<std::int32_t> indices_in(const gguf::Tensor& tensor, int end) {
  std::vector<std::int32_t> indices;
  if (tensor.type == gguf::TensorType::i32) read_indices<std::int32_t>(tensor, end, indices);
  if (tensor.type == gguf::TensorType::i64) read_indices<std::int64_t>(tensor, end, indices);
  if (tensor.type == gguf::TensorType::f32) read_indices<float>(tensor, end, indices);
  return indices;
}

/// Returns nothing unless the ordering puts each token in exactly one cluster, all of one size.
std::vector<std::int32_t> tokens_by_cluster(const gguf::Tensor& ordering, const Dialect& dialect,
                                            int vocabulary, int clusters) {
  if (ordering.shape != std::vector<std::int64_t>{vocabulary}) return {};
  const int groups = dialect.orders_by_token ? clusters : vocabulary;
  std::vector<std::int32_t> indices = indices_in(ordering, groups);
  std::vector<int> counts(groups);
  for (const int index : indices) ++counts[index];
  if (std::ranges::count(counts, vocabulary / groups) != groups) return {};
  if (!dialect.orders_by_token) return indices;

  std::vector<std::int32_t> tokens(vocabulary);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, {}, [&](int token) { return indices[token]; });
  return tokens;
}

std::optional<AssistantWeights::Clusters> find_clusters(const gguf::File& file,
                                                        const Dialect& dialect, const Keys& keys,
                                                        Tensors& tensors,
                                                        const ModelConfig& shape) {
  const gguf::Tensor* ordering = file.find_tensor(dialect.ordering);
  const gguf::Tensor* centroids = file.find_tensor(std::string(dialect.centroids) + ".weight");
  if (ordering == nullptr || centroids == nullptr) return {};

  const std::int64_t rows = centroids->shape.empty() ? 1 : centroids->shape.back();
  if (rows % kernels::dimension_multiple != 0 || shape.vocabulary % rows != 0) {
    tensors.fail(centroids->name, "a multiple of 32 rows that divides the vocabulary",
                 fmt::to_string(rows));
  }
  const auto count = static_cast<int>(rows);
  AssistantWeights::Clusters clusters = {
      tensors.matrix(dialect.centroids, shape.width, count),
      keys.integer("centroid_top_k", {1, std::min(count, kernels::max_candidates)},
                   usual_clusters_used),
      tokens_by_cluster(*ordering, dialect, shape.vocabulary, count)};
  if (clusters.tokens.empty())
    tensors.fail(ordering->name, "every token once, in clusters of one size", "something else");
  return clusters;
}

}  // namespace

bool is_assistant(const gguf::File& file) { return dialect_of(file) != nullptr; }

void add_assistant(const gguf::File& file, Weights& target) {
  const Dialect& dialect = *dialect_of(file);
  const Keys keys(file, fmt::format("{}.", dialect.architecture));
  const int target_width = target.config.width;
  if (const int width = keys.integer(dialect.target_width_key, {1, 1 << 30});
      width != target_width) {
    throw Error(fmt::format("{}: this assistant is for a model of width {}, and this one has {}",
                            file.path().string(), width, target_width));
  }

  AssistantWeights w;
  w.config = read_drafter_config(keys, target.config);
  const int width = w.config.width;
  Tensors tensors(file, "an assistant in Q4_0, Q8_0 or BF16");
  w.pre_projection = tensors.matrix(dialect.pre_projection, 2 * target_width, width);
  w.layers = find_layers(tensors, w.config);
  w.output_norm = tensors.vector("output_norm", width);
  w.post_projection = tensors.matrix(dialect.post_projection, width, target_width);
  w.output = tensors.matrix("token_embd", width, w.config.vocabulary);
  w.clusters = find_clusters(file, dialect, keys, tensors, w.config);
  tensors.refuse_unknown();

  for (const auto& tensor : tensors.data(Use::whole)) target.resident.push_back(tensor);
  target.assistant = std::move(w);
}

}  // namespace carat
