// Gemma 4, written once for every size and device. It has no biases, and its RMSNorm does not add 1
// to the weights. examples/carat/check/reference.cpp has the same model as plain arithmetic.
#include "engine/model/gemma4.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "engine/model/program_builder.h"
#include "engine/model/weights.h"

namespace carat {
namespace {

using kernels::Buffer;
using kernels::Input;
using kernels::Matrix;
using kernels::Rows;
using kernels::split::Side;

float root(int n) { return std::sqrt(static_cast<float>(n)); }

int pool_of(const LayerShape& layer) { return layer.sliding ? sliding_pool : global_pool; }

/// When a layer on the CPU reads the KV cache of a layer that is offloaded to the GPU, both devices
/// keep that cache. The GPU layer leaves its keys and values in a buffer that nothing overwrites,
/// and the first reader on the CPU stores them again.
class KvMirror {
 public:
  KvMirror(const ModelConfig& config, int gpu_layers)
      : layers_(config.layers), gpu_layers_(gpu_layers) {}

  /// Returns the buffer for the layer's queries, keys and values.
  Scratch qkv_scratch(int l) const {
    if (!is_mirrored(l)) return Scratch::expanded;
    return layers_[l].sliding ? Scratch::shared_sliding : Scratch::shared_global;
  }

  /// Returns what the layer stores: its own keys and values, or the GPU's if it reads them first.
  std::optional<kernels::Store> store(int l, const std::optional<kernels::Store>& own) {
    std::optional<kernels::Store>& pending = pending_[pool_of(layers_[l])];
    if (is_mirrored(l)) pending = own;
    return own || l < gpu_layers_ ? own : std::exchange(pending, std::nullopt);
  }

 private:
  bool is_mirrored(int l) const {
    return l < gpu_layers_ &&
           std::ranges::count(layers_.subspan(gpu_layers_), l, &LayerShape::kv_source) > 0;
  }

  std::span<const LayerShape> layers_;
  int gpu_layers_;
  std::array<std::optional<kernels::Store>, kernels::max_pools> pending_;
};

class Gemma4 {
 public:
  Gemma4(const Weights& weights, const GraphOptions& options, Graph& graph)
      : model_(weights),
        config_(weights.config),
        first_output_layer_(options.all_layers ? config_.layer_count() : config_.kv_layers - 1),
        mirror_(config_,
                options.offload.op_offload ? config_.layer_count() : options.offload.gpu_layers),
        graph_(graph),
        ops_(graph.program) {}

  const std::vector<int>& op_layers() const { return ops_.op_layers(); }

  /// The forward pass, from tokens to logits. Prefill and decode both run it.
  Ports forward() {
    const Buffer embedding =
        ops_.gather(Scratch::residual_even, model_.token_embd, root(config_.width));
    const std::vector<Buffer> per_layer = per_layer_inputs(embedding);

    ResidualStream x(ops_, embedding);
    for (int l = 0; l < config_.layer_count(); ++l) {
      const LayerWeights& w = model_.layers[l];
      ops_.begin_layer(l);

      const Buffer attended = self_attention(l, rms_norm(x, w.attn_norm));
      x += rms_norm(attended, w.post_attention_norm);

      Buffer ffn = feed_forward(w, rms_norm(x, w.ffn_norm));
      if (w.experts) ffn = add_moe(*w.experts, x.buffer(), ffn);
      x += rms_norm(ffn, w.post_ffw_norm);

      if (w.per_layer) {
        const Buffer gated = ops_.geglu(x.as_input(), w.per_layer->inp_gate, per_layer[l]);
        x += rms_norm(project_back(w.per_layer->proj, gated), w.per_layer->post_norm);
      }
      x *= w.layer_output_scale;

      if (graph_.on_layer) expose_output(l, x);
    }

    ops_.compute_rows(Rows::outputs);
    const Input last = rms_norm(x, model_.output_norm);
    return {embedding, x.buffer(), ops_.lm_head({last, model_.output, config_.soft_cap, {}})};
  }

  /// The MTP drafter's pass. From a token and the hidden state before it, it predicts the next
  /// token and hidden state. Its layers store nothing: they read the model's KV caches.
  Ports draft(const AssistantWeights& drafter, bool head_is_on_cpu) {
    const std::vector<LayerShape>& layers = drafter.config.layers;
    ops_.begin_pass();
    ops_.begin_layer(layers.front().kv_source);
    const Buffer token_and_hidden = ops_.buffer(Scratch::drafter_input, 2 * config_.width);
    ops_.gather(Scratch::drafter_input, model_.token_embd, root(config_.width));

    ResidualStream x(
        ops_, ops_.matmul(Scratch::residual_even, {token_and_hidden}, {drafter.pre_projection}));
    for (int l = 0; l < std::ssize(layers); ++l) {
      const LayerWeights& w = drafter.layers[l];
      ops_.begin_layer(layers[l].kv_source);

      const Buffer queries = ops_.matmul(Scratch::expanded, rms_norm(x, w.attn_norm), {w.attn_q});
      x += rms_norm(attention(w, layers[l], queries), w.post_attention_norm);
      x += rms_norm(feed_forward(w, rms_norm(x, w.ffn_norm)), w.post_ffw_norm);
      x *= w.layer_output_scale;
    }

    ops_.begin_layer(config_.layer_count() - 1);
    const Buffer hidden =
        ops_.matmul(Scratch::expanded, rms_norm(x, drafter.output_norm), {drafter.post_projection});
    kernels::LmHead head = {rms_norm(x, drafter.output_norm), drafter.output, 0, {}};
    // A GPU reads the whole LM head in about the time that choosing clusters would take.
    if (const auto& clusters = drafter.clusters; clusters && head_is_on_cpu) {
      head.clusters = {ops_.matmul(Scratch::scores, head.input, {clusters->centroids}),
                       clusters->used, clusters->tokens};
    }
    return {token_and_hidden.columns(config_.width, config_.width), hidden, ops_.lm_head(head)};
  }

 private:
  /// One fused matmul for the queries, keys and values, and then attention. A layer that shares an
  /// earlier layer's KV cache computes only queries.
  Buffer self_attention(int l, const Input& input) {
    const LayerWeights& w = model_.layers[l];
    std::vector<Matrix> matrices = {w.attn_q};
    if (w.kv) matrices.push_back(w.kv->attn_k);
    if (w.kv && w.kv->attn_v) matrices.push_back(*w.kv->attn_v);
    // An error in the first attention reaches every MoE router, and may change its choice.
    const bool sensitive = l == 0 && w.experts.has_value();
    const Buffer qkv = ops_.matmul(mirror_.qkv_scratch(l), input, matrices, sensitive);

    std::optional<kernels::Store> store;
    if (w.kv) {
      const int width = w.kv->attn_k.rows;
      store = {.keys = qkv.columns(w.attn_q.rows, width),
               .values = qkv.columns(qkv.width - width, width),  // the keys, if there is no attn_v
               .key_norm = w.kv->attn_k_norm};
    }
    if (l == first_output_layer_) ops_.compute_rows(Rows::outputs);
    return attention(w, config_.layers[l], qkv.columns(0, w.attn_q.rows), mirror_.store(l, store));
  }

  /// One op applies QK-norm and RoPE, stores to the KV cache and computes grouped-query attention
  /// (GQA). The output projection follows.
  Buffer attention(const LayerWeights& w, const LayerShape& layer, Buffer queries,
                   const std::optional<kernels::Store>& store = {}) {
    const Buffer heads = ops_.attention({.queries = queries,
                                         .query_norm = w.attn_q_norm,
                                         .store = store,
                                         .rope = pool_of(layer),
                                         .cache = layer.kv_source,
                                         .output = {}});
    return project_back(w.attn_output, heads);
  }

  /// The dense FFN: down @ (gelu(gate @ input) * (up @ input)).
  Buffer feed_forward(const LayerWeights& w, const Input& input) {
    return project_back(w.ffn_down, ops_.geglu(input, w.ffn_gate, w.ffn_up));
  }

  /// MoE routing and experts. Returns rms_norm(dense) + rms_norm(the routed experts' output), in
  /// which the dense FFN acts as the shared expert.
  Buffer add_moe(const LayerWeights::Experts& w, Buffer x, Buffer dense) {
    const Buffer router_scores =
        ops_.matmul(Scratch::scores, rms_norm(x, w.ffn_gate_inp_scale), {w.ffn_gate_inp});
    const Buffer routed = ops_.moe({.source = x,
                                    .norm = w.pre_ffw_norm_2,
                                    .scores = router_scores.columns(0, config_.experts.count),
                                    .score_scale = 1 / root(config_.width),
                                    .used = config_.experts.used,
                                    .gate = w.ffn_gate_exps,
                                    .up = w.ffn_up_exps,
                                    .down = w.ffn_down_exps,
                                    .scales = w.ffn_down_exps_scale,
                                    .output = {}});
    return ops_.norm_add(Scratch::attended, {.source = dense,
                                             .source_norm = w.post_ffw_norm_1,
                                             .branch = routed,
                                             .norm = w.post_ffw_norm_2,
                                             .output = {}});
  }

  /// The matmul that ends a branch, back to the width of the residual stream.
  Buffer project_back(const Matrix& matrix, Buffer input) {
    return ops_.matmul(Scratch::branch, {input}, {matrix});
  }

  /// Per-layer embeddings (PLE). With D the model's width and P the per-layer width, a layer gets
  /// (rms_norm(model_proj @ embedding / sqrt(D)) + token_embd[token] * sqrt(P)) / sqrt(2).
  std::vector<Buffer> per_layer_inputs(Buffer embedding) {
    if (!model_.per_layer) return {};
    const Weights::PerLayerEmbedding& w = *model_.per_layer;
    const int width = config_.per_layer_width;
    constexpr int padding = 0;  // the token that an image's rows take here
    const Buffer gathered = ops_.gather(Scratch::expanded, w.token_embd, root(width), padding);

    std::vector<Buffer> inputs;
    const auto add_layers = [&](int first, int end, Rows rows) {
      if (first == end) return;
      ops_.compute_rows(rows);
      const Matrix part = w.model_proj.row_range(first * width, (end - first) * width);
      const Buffer projected = ops_.matmul(Scratch::attended, {embedding}, {part});
      const Buffer sum = ops_.norm_add(Scratch::per_layer_inputs,
                                       {.source = gathered.columns(first * width, part.rows),
                                        .branch = projected,
                                        .branch_scale = 1 / root(config_.width),
                                        .norm = w.proj_norm,
                                        .scale = 1 / root(2),
                                        .output = {}});
      for (int l = 0; l < end - first; ++l) inputs.push_back(sum.columns(l * width, width));
    };
    add_layers(0, first_output_layer_, Rows::all);
    add_layers(first_output_layer_, config_.layer_count(), Rows::outputs);
    ops_.compute_rows(Rows::all);
    return inputs;
  }

  /// Ends the layer with an op that writes x to memory, for LoadOptions::on_layer.
  void expose_output(int l, ResidualStream& x) {
    graph_.layer_outputs[static_cast<int>(graph_.program.ops.size())] = l;
    x.materialise();
  }

  const Weights& model_;
  const ModelConfig& config_;
  /// Once the last keys and values are stored, a row matters only if it gets logits. So from this
  /// layer's attention on, only those rows are computed.
  int first_output_layer_;
  KvMirror mirror_;
  Graph& graph_;
  ProgramBuilder ops_;
};

/// The RoPE frequencies: pair i turns by base^(-2i / head_size) / divisors[i] radians a position.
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

/// Offloading: an op runs on its layer's device, except that MoE experts may stay on the CPU, and
/// that op offload keeps attention on the GPU. Streaming pays only for ops that compute every row
/// of a prompt.
std::vector<Side> assign_devices(std::span<kernels::Op> ops, std::span<const int> op_layers,
                                 OffloadSplit split) {
  std::vector<Side> sides(ops.size());
  for (std::size_t i = 0; i < ops.size(); ++i) {
    kernels::Op& op = ops[i];
    const bool is_moe = std::holds_alternative<kernels::MoE>(op.kind);
    const bool is_attention = std::holds_alternative<kernels::PagedAttention>(op.kind);
    const bool is_on_gpu = op_layers[i] < (is_moe ? split.gpu_expert_layers : split.gpu_layers) ||
                           (split.op_offload && is_attention);
    sides[i] = is_on_gpu ? Side::gpu : Side::host;
    op.streamed = split.op_offload && !is_on_gpu && op.rows == Rows::all &&
                  op.stage == static_cast<int>(Pass::model);
  }
  return sides;
}

}  // namespace

Graph build_graph(const Weights& weights, const GraphOptions& options) {
  const ModelConfig& config = weights.config;
  Graph graph;
  graph.batch = options.batch;
  graph.on_layer = options.on_layer;

  kernels::Program& program = graph.program;
  program.epsilon = config.epsilon;
  program.max_rows = std::max(options.batch, options.image_rows);
  program.max_outputs = options.num_outputs;
  program.page_tokens = options.page_tokens;

  static_assert(global_pool == 0 && sliding_pool == 1, "the pools and ropes are in this order");
  program.pools = {{.window = 0, .bidirectional = false},
                   {.window = config.window, .bidirectional = config.bidirectional_images()}};
  program.ropes = {rope(config.global, weights.rope_freqs), rope(config.sliding, {})};
  for (const LayerShape& layer : std::span(config.layers).first(config.kv_layers))
    program.caches.push_back(
        {pool_of(layer), layer.kv_heads, layer.head_size, options.cache_format});

  Gemma4 model(weights, options, graph);
  graph.passes = {model.forward()};
  if (weights.assistant) {
    const bool head_is_on_cpu = options.offload.gpu_layers < config.layer_count();
    graph.passes.push_back(model.draft(*weights.assistant, head_is_on_cpu));
  }
  graph.sides = assign_devices(program.ops, model.op_layers(), options.offload);
  return graph;
}

}  // namespace carat
