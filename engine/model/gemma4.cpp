// Gemma 4, written once. There are no biases, and no norm adds 1 to its weights.
#include "engine/model/gemma4.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "carat/error.h"
#include "engine/kv/page_table.h"
#include "engine/model/program_builder.h"
#include "engine/model/weights.h"

namespace carat {
namespace {

using kernels::Buffer;
using kernels::Matrix;
using kernels::Rows;
using kernels::split::Side;

float root(int n) { return std::sqrt(static_cast<float>(n)); }

int pool_of(const LayerShape& layer) { return layer.sliding ? sliding_pool : global_pool; }

Side side_of(int layer, int on_gpu) { return layer < on_gpu ? Side::gpu : Side::host; }

class Gemma4 {
 public:
  Gemma4(const Weights& weights, const GraphOptions& options, kernels::Program& program)
      : model_(weights),
        shape_(weights.shape),
        // Once the last keys and values are stored, a row matters only if its logits do.
        narrowing_layer_(options.all_layers ? shape_.layer_count() : shape_.kv_layers - 1),
        division_(options.division),
        steps_(program) {}

  const std::vector<Side>& sides() const { return steps_.sides(); }

  Ports forward() {
    steps_.run_on(side_of(0, division_.gpu_layers));
    const Buffer embedding =
        steps_.gather(Place::residual_even, model_.token_embd, root(shape_.width));
    const std::vector<Buffer> per_layer = per_layer_inputs(embedding);

    ResidualStream x(steps_, embedding);
    for (int l = 0; l < shape_.layer_count(); ++l) {
      const LayerWeights& w = model_.layers[l];
      steps_.run_on(side_of(l, division_.gpu_layers));

      const Buffer attended = attention(l, x.read(w.attn_norm));
      x.add_normed(branch(w.attn_output, attended), w.post_attention_norm);

      const Buffer dense = feed_forward(w, x);
      x.add_normed(w.experts ? with_experts(l, x.read().source, dense) : dense, w.post_ffw_norm);

      if (w.per_layer) {
        const Buffer gated = steps_.gate(x.read(), w.per_layer->inp_gate, per_layer[l]);
        x.add_normed(branch(w.per_layer->proj, gated), w.per_layer->post_norm);
      }
      x.scale(w.layer_output_scale);
    }

    steps_.compute(Rows::outputs);
    const kernels::Input last = x.read(model_.output_norm);
    return {embedding, x.buffer(), steps_.head({last, model_.output, shape_.soft_cap, {}})};
  }

  /// From a token and the hidden state before it, a guess at the next of both.
  Ports assist(const AssistantWeights& assistant) {
    const std::vector<LayerShape>& layers = assistant.shape.layers;
    steps_.begin_pass();
    steps_.run_on(side_of(layers.front().kv_source, division_.gpu_layers));
    const Buffer both = steps_.buffer(Place::assistant_input, 2 * shape_.width);
    steps_.gather(Place::assistant_input, model_.token_embd, root(shape_.width));

    ResidualStream x(steps_,
                     steps_.project(Place::residual_even, {both}, {assistant.pre_projection}));
    for (int l = 0; l < std::ssize(layers); ++l) {
      const LayerWeights& w = assistant.layers[l];
      steps_.run_on(side_of(layers[l].kv_source, division_.gpu_layers));

      const Buffer queries = steps_.project(Place::expanded, x.read(w.attn_norm), {w.attn_q});
      x.add_normed(branch(w.attn_output, attend(w, layers[l], queries)), w.post_attention_norm);
      x.add_normed(feed_forward(w, x), w.post_ffw_norm);
      x.scale(w.layer_output_scale);
    }

    const Side head_side = side_of(shape_.layer_count() - 1, division_.gpu_layers);
    steps_.run_on(head_side);
    const Buffer hidden =
        steps_.project(Place::expanded, x.read(assistant.output_norm), {assistant.post_projection});
    kernels::LmHead head = {x.read(assistant.output_norm), assistant.output, 0, {}};
    // A GPU reads the whole head in about the time that choosing clusters would take.
    if (const auto& clusters = assistant.clusters; clusters && head_side == Side::host) {
      head.clusters = {steps_.project(Place::scores, head.input, {clusters->centroids}),
                       clusters->used, clusters->tokens};
    }
    return {both.columns(shape_.width, shape_.width), hidden, steps_.head(head)};
  }

 private:
  Buffer branch(const Matrix& matrix, Buffer input) {
    return steps_.project(Place::branch, {input}, {matrix});
  }

  Buffer feed_forward(const LayerWeights& w, ResidualStream& x) {
    return branch(w.ffn_down, steps_.gate(x.read(w.ffn_norm), w.ffn_gate, w.ffn_up));
  }

  Buffer attention(int l, const kernels::Input& input) {
    const LayerWeights& w = model_.layers[l];
    std::vector<Matrix> matrices = {w.attn_q};
    if (w.kv) matrices.push_back(w.kv->attn_k);
    if (w.kv && w.kv->attn_v) matrices.push_back(*w.kv->attn_v);
    const int pool = pool_of(shape_.layers[l]);
    const bool mirrored = is_read_on_other_device(l);
    const Place shared = pool == sliding_pool ? Place::shared_sliding : Place::shared_global;
    // An error in the first attention reaches every router, and may change its choice.
    const bool sensitive = l == 0 && w.experts.has_value();
    const Buffer qkv =
        steps_.project(mirrored ? shared : Place::expanded, input, matrices, sensitive);

    std::optional<kernels::Store> store;
    if (w.kv) {
      const int width = w.kv->attn_k.rows;
      store = {.keys = qkv.columns(w.attn_q.rows, width),
               .values = qkv.columns(qkv.width - width, width),  // the keys, if there is no attn_v
               .key_norm = w.kv->attn_k_norm};
      if (mirrored) mirrors_[pool] = store;
    } else if (l >= division_.gpu_layers) {
      store = std::exchange(mirrors_[pool], std::nullopt);
    }

    if (l == narrowing_layer_) steps_.compute(Rows::outputs);
    return attend(w, shape_.layers[l], qkv.columns(0, w.attn_q.rows), store);
  }

  Buffer attend(const LayerWeights& w, const LayerShape& layer, Buffer queries,
                const std::optional<kernels::Store>& store = {}) {
    return steps_.attend({.queries = queries,
                          .query_norm = w.attn_q_norm,
                          .store = store,
                          .rope = pool_of(layer),
                          .cache = layer.kv_source,
                          .output = {}});
  }

  bool is_read_on_other_device(int l) const {
    const std::span on_host = std::span(shape_.layers).subspan(division_.gpu_layers);
    return l < division_.gpu_layers && std::ranges::count(on_host, l, &LayerShape::kv_source) > 0;
  }

  /// norm(dense) + norm(what the router's choice of experts makes of x)
  Buffer with_experts(int l, Buffer x, Buffer dense) {
    const LayerWeights::Experts& w = model_.layers[l].experts.value();
    const Buffer scores = steps_.project(Place::scores, {.source = x, .norm = w.ffn_gate_inp_scale},
                                         {w.ffn_gate_inp});
    steps_.run_on(side_of(l, division_.gpu_expert_layers));
    const Buffer routed = steps_.experts({.source = x,
                                          .norm = w.pre_ffw_norm_2,
                                          .scores = scores.columns(0, shape_.experts.count),
                                          .score_scale = 1 / root(shape_.width),
                                          .used = shape_.experts.used,
                                          .gate = w.ffn_gate_exps,
                                          .up = w.ffn_up_exps,
                                          .down = w.ffn_down_exps,
                                          .scales = w.ffn_down_exps_scale,
                                          .output = {}});
    steps_.run_on(side_of(l, division_.gpu_layers));
    return steps_.blend(Place::attended, {.source = dense,
                                          .source_norm = w.post_ffw_norm_1,
                                          .branch = routed,
                                          .norm = w.post_ffw_norm_2,
                                          .output = {}});
  }

  /// For each layer, with D the model's width and P the per-layer one:
  /// (norm(model_proj @ embedding / sqrt(D)) + token_embd[token] * sqrt(P)) / sqrt(2)
  std::vector<Buffer> per_layer_inputs(Buffer embedding) {
    if (!model_.per_layer) return {};
    const Weights::PerLayerEmbedding& w = *model_.per_layer;
    const int width = shape_.per_layer_width;
    constexpr int padding = 0;  // the token that an image's rows take here
    const Buffer gathered = steps_.gather(Place::expanded, w.token_embd, root(width), padding);

    std::vector<Buffer> inputs;
    const auto add_layers = [&](int first, int end, Rows rows) {
      if (first == end) return;
      steps_.compute(rows);
      const Matrix part = w.model_proj.row_range(first * width, (end - first) * width);
      const Buffer projected = steps_.project(Place::attended, {embedding}, {part});
      const Buffer blended = steps_.blend(Place::per_layer_inputs,
                                          {.source = gathered.columns(first * width, part.rows),
                                           .branch = projected,
                                           .branch_scale = 1 / root(shape_.width),
                                           .norm = w.proj_norm,
                                           .scale = 1 / root(2),
                                           .output = {}});
      for (int l = 0; l < end - first; ++l) inputs.push_back(blended.columns(l * width, width));
    };
    add_layers(0, narrowing_layer_, Rows::all);
    add_layers(narrowing_layer_, shape_.layer_count(), Rows::outputs);
    steps_.compute(Rows::all);
    return inputs;
  }

  const Weights& model_;
  const ModelConfig& shape_;
  int narrowing_layer_;  ///< from its attention on, only wanted rows are computed
  OffloadSplit division_;
  /// For each pool, the GPU's store that the host repeats into its own copy of a shared cache.
  std::array<std::optional<kernels::Store>, kernels::max_pools> mirrors_;
  ProgramBuilder steps_;
};

/// Pair i turns by base^(-2i / head_size) / divisors[i] radians a position.
kernels::Rope rope(const AttentionShape& shape, kernels::Vector divisors) {
  constexpr float never_turns = 1e30F;  // a file's way to write frequency 0
  kernels::Rope rope;
  for (int i = 0; i < shape.head_size / 2; ++i) {
    const float divisor = divisors.empty() ? 1 : divisors[i];
    const double frequency = std::pow(shape.rope_base, -2.0 * i / shape.head_size) / divisor;
    rope.frequencies.push_back(divisor >= never_turns ? 0 : static_cast<float>(frequency));
  }
  return rope;
}

}  // namespace

Graph lower(const Weights& weights, const GraphOptions& options) {
  const ModelConfig& shape = weights.shape;
  kernels::Program program;
  program.epsilon = shape.epsilon;
  program.max_rows = std::max(options.batch, options.whole_rows);
  program.max_outputs = options.num_outputs;
  program.page_tokens = options.page_tokens;

  static_assert(global_pool == 0 && sliding_pool == 1, "pools and rotations are listed so");
  program.pools = {{.window = 0, .bidirectional = false},
                   {.window = shape.window, .bidirectional = shape.bidirectional_images()}};
  program.ropes = {rope(shape.global, weights.rope_freqs), rope(shape.sliding, {})};
  for (const LayerShape& layer : std::span(shape.layers).first(shape.kv_layers))
    program.caches.push_back({pool_of(layer), layer.kv_heads, layer.head_size});

  Gemma4 model(weights, options, program);
  std::vector<Ports> passes = {model.forward()};
  if (weights.assistant) passes.push_back(model.assist(*weights.assistant));
  return {std::move(program), model.sides(), std::move(passes), options.batch};
}

void separate_ops(Graph& graph) {
  if (std::ranges::count(graph.sides, kernels::split::other(graph.sides.front())) > 0)
    throw Error("a model that is split between the GPU and the CPU cannot run uncompiled");
  kernels::Program& program = graph.program;
  for (int& entry : program.entries)
    entry = static_cast<int>(program.ops_of(entry).data() - program.ops.data());
  for (int i = 0; i < std::ssize(program.ops); ++i) program.ops[i].stage = i;
}

}  // namespace carat
