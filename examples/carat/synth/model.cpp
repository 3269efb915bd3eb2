#include "examples/carat/synth/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "examples/carat/synth/shape.h"
#include "examples/carat/synth/tensors.h"
#include "examples/carat/synth/vocabulary.h"

namespace carat::synthetic {
namespace {

std::vector<Shape> shapes() {
  // clang-format off
  return {
      //                                KV heads  global       shared per- wide          experts:
      // name     layers width FFN heads slid. gl. every window layers layer FFN  tokens count used width
      {"e2b",       35, 1536,  6144,  8,   1,  1,   5,    512,   20,   256, true},
      {"e4b",       42, 2560, 10240,  8,   2,  2,   6,    512,   18,   256},
      {"12b",       48, 3840, 15360, 16,   8,  1,   6,   1024},
      {"26b",       30, 2816,  2112, 16,   8,  2,   6,   1024,    0,     0, false, 262144, {128, 8, 704}},
      {"31b",       60, 5376, 21504, 32,  16,  4,   6,   1024},
      {"tiny-e",     6,  256,   512,  4,   1,  1,   3,     24,    3,   256, true,    2048},
      {"tiny-dense", 4,  256,   768,  4,   2,  1,   2,     40,    0,     0, false,   2048},
      {"tiny-moe",   4,  256,   352,  4,   2,  2,   2,     24,    0,     0, false,   2048, {16, 8, 96}},
  };
  // clang-format on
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

template <typename Named>
std::vector<std::string> names(const std::vector<Named>& choices) {
  std::vector<std::string> names(choices.size());
  std::ranges::transform(choices, names.begin(), &Named::name);
  return names;
}

template <typename Named>
Named choose(std::string_view what, const std::vector<Named>& choices, const std::string& name) {
  const auto found = std::ranges::find(choices, name, &Named::name);
  if (found != choices.end()) return *found;
  throw Error(fmt::format("{}: expected one of {}, found '{}'", what,
                          fmt::join(names(choices), ", "), name));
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

}  // namespace

std::vector<std::string> shape_names() { return names(shapes()); }

std::vector<std::string> type_names() { return names(type_mixes()); }

Shape find_shape(const std::string& name) { return choose("shape", shapes(), name); }

TypeMix find_types(const std::string& name) { return choose("types", type_mixes(), name); }

void set_metadata(gguf::Writer& writer, const Shape& shape, const std::string& architecture) {
  const auto set = [&](std::string_view key, const auto& value) {
    writer.set(fmt::format("{}.{}", architecture, key), value);
  };
  // As in the published files, a count is a u32, or an array of i32 if the layers differ in it.
  const auto set_count = [&](std::string_view key, std::uint32_t count) { set(key, count); };
  const auto set_counts = [&](std::string_view key, int (Shape::*count_of)(int) const) {
    std::vector<std::int32_t> counts(shape.layers);
    for (int l = 0; l < shape.layers; ++l) counts[l] = (shape.*count_of)(l);
    const auto [least, most] = std::ranges::minmax(counts);
    least == most ? set_count(key, least) : set(key, counts);
  };
  std::vector<bool> sliding(shape.layers);
  for (int l = 0; l < shape.layers; ++l) sliding[l] = !shape.is_global(l);

  writer.set("general.architecture", architecture);
  writer.set("general.name", shape.name + " twin with random weights");
  writer.set("general.quantization_version", 2U);
  set_count("block_count", shape.layers);
  set_count("context_length", shape.per_layer_width > 0 ? 131072 : 262144);
  set_count("embedding_length", shape.width);
  set_count("embedding_length_per_layer_input", shape.per_layer_width);
  set_counts("feed_forward_length", &Shape::ffn_width_of);
  set_count("attention.head_count", shape.heads);
  set_counts("attention.head_count_kv", &Shape::kv_heads);
  for (const std::string key :
       {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    set_count(key, Shape::global_head_size);
    set_count(key + "_swa", Shape::sliding_head_size);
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

void write(const std::filesystem::path& path, const Options& options,
           const OnProgress& on_progress) {
  write_shape(path, find_shape(options.shape), options, on_progress);
}

void write_shape(const std::filesystem::path& path, const Shape& shape, const Options& options,
                 const OnProgress& on_progress) {
  Random random(options.seed);
  const std::vector<Tensor> tensors = list_tensors(shape, find_types(options.types), random);

  gguf::Writer writer(path);
  set_metadata(writer, shape, "gemma4");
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
