#include "examples/carat/synth/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "examples/carat/synth/tensors.h"

namespace carat::synthetic {
namespace {

// clang-format off
constexpr std::array<ModelSize, 3> tiny_sizes = {{  // The columns are those of published_sizes.
    {"tiny-e",     "", 6, 256, 512, 4, 1, 1, 3, 24, 3, 256, true,  {},          {128, 3360, 2, 2, 320, true}, {64, 2, 2, 96}, 2048},
    {"tiny-dense", "", 4, 256, 768, 4, 2, 1, 2, 40, 0,   0, false, {},          {256, 1120},                  {640},          2048},
    {"tiny-moe",   "", 4, 256, 352, 4, 2, 2, 2, 24, 0,   0, false, {16, 8, 96}, {288, 3360, 2, 4, 336},       {},             2048},
}};
// clang-format on

std::vector<ModelSize> shapes() {
  std::vector<ModelSize> all(published_sizes.begin(), published_sizes.end());
  all.insert(all.end(), tiny_sizes.begin(), tiny_sizes.end());
  return all;
}

std::vector<TypeMix> type_mixes() {
  using enum gguf::TensorType;
  std::vector<TypeMix> mixes = {{"qat", q4_0, q4_0, q6_k, f16}, {"Q4_K_M", q4_k, q6_k, q6_k, bf16}};
  for (const gguf::TensorType type :
       {f32,    f16,    bf16, q8_0, q6_k,  q5_k,    q5_1,  q5_0,   q4_k,    q4_1,  q4_0,
        iq4_nl, iq4_xs, q3_k, q2_k, iq3_s, iq3_xxs, iq2_s, iq2_xs, iq2_xxs, mxfp4, tq2_0}) {
    mixes.push_back({std::string(gguf::type_info(type).name), type, type, type, type});
  }
  return mixes;
}

std::size_t position_among(const std::vector<std::string>& names, std::string_view what,
                           const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  throw Error(
      fmt::format("{}: expected one of {}, found '{}'", what, fmt::join(names, ", "), name));
}

/// Passes the tensor's data to `emit`, in pieces.
void generate(const Tensor& tensor, std::size_t bytes, Random& random,
              const std::function<void(std::span<const std::byte>)>& emit) {
  if (!tensor.values.empty()) return emit(std::as_bytes(std::span(tensor.values)));

  constexpr std::size_t blocks_per_piece = 1 << 14;  // a few hundred KiB: within the cache
  std::vector<std::byte> buffer(blocks_per_piece * gguf::type_info(tensor.type).block_bytes);
  MatrixNoise noise(tensor.type, tensor.rms, random.bits());
  for (std::size_t done = 0; done < bytes; done += buffer.size()) {
    const std::span piece = std::span(buffer).first(std::min(buffer.size(), bytes - done));
    noise.fill(piece);
    emit(piece);
  }
}

void set_metadata(gguf::Writer& writer, const ModelSize& shape, const std::string& architecture,
                  const std::string& name) {
  const auto set = [&](std::string_view key, const auto& value) {
    writer.set(fmt::format("{}.{}", architecture, key), value);
  };
  // As in the published files, a count is a u32, or an array of i32 if the layers differ in it.
  const auto set_count = [&](std::string_view key, std::uint32_t count) { set(key, count); };
  const auto set_counts = [&](std::string_view key, int (ModelSize::*count_of)(int) const) {
    std::vector<std::int32_t> counts(shape.layers);
    for (int l = 0; l < shape.layers; ++l) counts[l] = (shape.*count_of)(l);
    const auto [least, most] = std::ranges::minmax(counts);
    least == most ? set_count(key, least) : set(key, counts);
  };
  std::vector<bool> sliding(shape.layers);
  for (int l = 0; l < shape.layers; ++l) sliding[l] = !shape.is_global(l);

  writer.set("general.architecture", architecture);
  writer.set("general.name", name + name_suffix);
  writer.set("general.quantization_version", 2U);
  set_count("block_count", shape.layers);
  set_count("context_length", shape.per_layer_width > 0 ? 131072 : 262144);
  set_count("embedding_length", shape.width);
  set_count("embedding_length_per_layer_input", shape.per_layer_width);
  set_counts("feed_forward_length", &ModelSize::ffn_width_of);
  set_count("attention.head_count", shape.heads);
  set_counts("attention.head_count_kv", &ModelSize::kv_heads);
  for (const std::string key :
       {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    set_count(key, ModelSize::global_head_size);
    set_count(key + "_swa", ModelSize::sliding_head_size);
  }
  set_count("attention.sliding_window", shape.window);
  set("attention.sliding_window_pattern", sliding);
  set_count("attention.shared_kv_layers", shape.shared_layers);
  set("attention.layer_norm_rms_epsilon", 1e-6F);
  set("rope.freq_base", 1e6F);
  set("rope.freq_base_swa", 1e4F);
  set("final_logit_softcapping", 30.0F);
  if (shape.experts.count == 0) return;
  set_count("expert_count", shape.experts.count);
  set_count("expert_used_count", shape.experts.used);
  set_count("expert_feed_forward_length", shape.experts.width);
}

/// An MTP drafter is four small layers, which read the model's KV caches, between two projections.
ModelSize drafter_for(const ModelSize& target) {
  const bool is_small = target.per_layer_width > 0 || target.width < 1024;
  const int width = is_small ? 256 : 1024;
  return {.layers = 4,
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

std::vector<std::string> shape_names() {
  std::vector<std::string> names;
  for (const ModelSize& shape : shapes()) names.emplace_back(shape.short_name);
  return names;
}

std::vector<std::string> type_names() {
  std::vector<std::string> names;
  for (const TypeMix& mix : type_mixes()) names.push_back(mix.name);
  return names;
}

ModelSize find_shape(const std::string& name) {
  return shapes()[position_among(shape_names(), "shape", name)];
}

TypeMix find_types(const std::string& name) {
  return type_mixes()[position_among(type_names(), "types", name)];
}

void write(const std::filesystem::path& path, const Options& options,
           const OnProgress& on_progress) {
  write_shape(path, find_shape(options.shape), options, on_progress);
}

void write_shape(const std::filesystem::path& path, const ModelSize& shape, const Options& options,
                 const OnProgress& on_progress) {
  Random random(options.seed);
  const std::vector<Tensor> tensors = list_tensors(shape, find_types(options.types), random);

  gguf::Writer writer(path);
  set_metadata(writer, shape, "gemma4", std::string(shape.short_name));
  set_vocabulary(writer, shape.vocabulary);
  write_tensors(writer, tensors, random, on_progress);
}

void write_assistant(const std::filesystem::path& path, const Options& options,
                     const OnProgress& on_progress) {
  const ModelSize target = find_shape(options.shape);
  const ModelSize shape = drafter_for(target);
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
  set_metadata(writer, shape, "gemma4-assistant", options.shape + " assistant");
  writer.set("gemma4-assistant.embedding_length_out", static_cast<std::uint32_t>(target.width));
  writer.set("gemma4-assistant.nextn_predict_layers", static_cast<std::uint32_t>(shape.layers));
  set_vocabulary(writer, shape.vocabulary);
  write_tensors(writer, tensors, random, on_progress);
}

void write_tensors(gguf::Writer& writer, const std::vector<Tensor>& tensors, Random& random,
                   const OnProgress& on_progress) {
  std::vector<std::size_t> sizes;
  std::uint64_t total = 0;
  for (const Tensor& tensor : tensors)
    total += sizes.emplace_back(writer.add_tensor(tensor.name, tensor.type, tensor.shape));

  std::uint64_t done = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    generate(tensors[i], sizes[i], random, [&](std::span<const std::byte> piece) {
      writer.write(piece);
      done += piece.size();
      if (on_progress) on_progress(done, total);
    });
  }
  writer.finish();
}

}  // namespace carat::synthetic
