// An assistant is four small layers that share all their caches, between two projections.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "examples/carat/synth/tensors.h"
#include "examples/carat/synth/vocabulary.h"

namespace carat::synthetic {
namespace {

Shape assistant_for(const Shape& target) {
  const bool is_small = target.per_layer_width > 0 || target.width < 1024;
  const int width = is_small ? 256 : 1024;
  return {.name = target.name + " assistant",
          .layers = 4,
          .width = width,
          .ffn_width = target.width > width ? 8 * width : width,
          .heads = target.per_layer_width > 0 ? target.heads / 2 : target.heads,
          .sliding_kv_heads = target.sliding_kv_heads,
          .global_kv_heads = target.global_kv_heads,
          .global_every = 4,
          .window = target.window,
          .shared_layers = 4,
          .vocabulary = target.vocabulary};
}

Tensor shuffled_tokens(int vocabulary, Random& random) {
  std::vector<float> tokens(vocabulary);
  std::iota(tokens.begin(), tokens.end(), 0.0F);
  for (int i = vocabulary - 1; i > 0; --i) std::swap(tokens[i], tokens[random.bits() % (i + 1)]);
  return {"masked_embd_ordering", gguf::TensorType::f32, {vocabulary}, 0, std::move(tokens)};
}

}  // namespace

void write_assistant(const std::filesystem::path& path, const Options& options,
                     const OnProgress& on_progress) {
  const Shape target = find_shape(options.shape);
  const Shape shape = assistant_for(target);
  TypeMix types = find_types(options.types);
  types.tables = types.matrices;

  Random random(~options.seed);
  std::vector<Tensor> tensors = list_tensors(shape, types, random);
  const auto add_matrix = [&](const std::string& name, int inputs, int outputs) {
    const float rms = 1 / std::sqrt(static_cast<float>(inputs));
    tensors.push_back({name + ".weight", types.matrices, {inputs, outputs}, rms, {}});
  };
  add_matrix("nextn.pre_projection", 2 * target.width, shape.width);
  add_matrix("nextn.post_projection", shape.width, target.width);
  if (target.per_layer_width > 0) {
    add_matrix("masked_embd_centroids", shape.width, std::max(shape.vocabulary / 128, 128));
    tensors.push_back(shuffled_tokens(shape.vocabulary, random));
  }

  gguf::Writer writer(path);
  set_metadata(writer, shape, "gemma4-assistant");
  writer.set("gemma4-assistant.embedding_length_out", static_cast<std::uint32_t>(target.width));
  writer.set("gemma4-assistant.nextn_predict_layers", static_cast<std::uint32_t>(shape.layers));
  set_vocabulary(writer, shape.vocabulary);
  write_tensors(writer, tensors, random, on_progress);
}

}  // namespace carat::synthetic
