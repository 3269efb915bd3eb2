// A wrong assistant still gives right text, so these compare its logits.
#include <algorithm>
#include <cmath>

#include "kernels/split/plan.h"
#include "tests/engine/runtime/support.h"
#include "tests/support/temporary_folder.h"

namespace carat::test {
namespace {

// As in tests/fixtures/assistant/make.py.
constexpr std::array assisted_prompts = {1, 23, 24, 40, 64, 130};
constexpr int assistant_steps = 3;
constexpr int assistant_columns = vocabulary_size / 8;

/// With `gpu_layers`, and the CPU for a target, a second CPU backend stands in for the GPU.
Floats assistant_logits(const std::string& model, const std::filesystem::path& assistant_path,
                        LoadOptions options) {
  const gguf::File file(model_path(model));
  const gguf::File assistant_file(assistant_path);
  Weights weights = find_weights(file);
  add_assistant(assistant_file, weights);
  Machine machine = {host_device(options)};
  if (options.gpu_layers) machine.gpu = machine.host;
  if (options.device == Device::cuda) machine.gpu = gpu_device(options);
  options.context = 256;
  BareLoop bare(weights, fit(weights, options, machine));

  Floats kept;
  Floats logits(vocabulary_size);
  for (const int size : assisted_prompts) {
    const std::vector<Token> tokens = sample_tokens(size + assistant_steps);
    SequenceState sequence(bare.runner, false);
    sequence.set_prompt(std::span(tokens).first(size));
    sequence.request_candidates(1);
    sequence.request_hidden();
    compute(bare.loop, sequence);
    sequence.append(tokens[size]);

    MtpDrafter drafter(sequence, weights);
    REQUIRE(drafter.estimate(sequence.tokens(), 1).max_length == limits::max_draft);
    for (int step = 0; step < assistant_steps; ++step) {
      if (step > 0) sequence.extend_draft(tokens[size + step]);
      Chunk chunk = drafter.next_chunk(1);
      chunk.candidates = {};
      chunk.logits = logits;
      bare.runner.run(std::array{&chunk});
      for (int token = 0; token < vocabulary_size; token += 8) kept.push_back(logits[token]);
    }
  }
  return kept;
}

Floats stored_assistant_logits(const std::string& shape, bool clustered) {
  const Floats both = read_fixture("assistant/" + shape);
  Floats rows;
  for (auto row = both.begin(); row != both.end(); row += 2 * assistant_columns)
    std::copy_n(row + (clustered ? assistant_columns : 0), assistant_columns, back_inserter(rows));
  return rows;
}

/// A token outside the chosen clusters counts as 0, so a wrong choice is a large error.
double assistant_error(Floats found, Floats expected) {
  for (Floats* logits : {&found, &expected})
    std::ranges::replace_if(
        *logits, [](float logit) { return logit == -INFINITY; }, 0);
  return worst_row_error(found, expected, assistant_columns);
}

struct OtherDialect {
  std::string architecture;
  std::map<std::string, std::string> names;  ///< of keys and tensors; empty leaves one out
  bool orders_by_token = false;
};

/// The tiny E assistant as another converter would have written it.
void translate(const OtherDialect& dialect, const std::filesystem::path& path) {
  const gguf::File source(model_path("assistant-tiny-e.F32"));
  const auto renamed = [&](std::string_view name) {
    const auto found = dialect.names.find(std::string(name));
    return found == dialect.names.end() ? std::string(name) : found->second;
  };
  gguf::Writer writer(path);
  writer.set("general.architecture", dialect.architecture);
  writer.set(dialect.architecture + ".centroid_top_k", 32U);
  for (const std::string_view prefix = "gemma4-assistant."; const auto& value : source.metadata()) {
    if (value.key().starts_with(prefix))
      writer.set(dialect.architecture + "." + renamed(value.key().substr(prefix.size())), value);
  }

  const gguf::Tensor& stored = source.tensor("masked_embd_ordering");
  std::vector<std::int32_t> ordering(vocabulary_size);
  for (int i = 0; i < vocabulary_size; ++i) {
    const auto token = static_cast<int>(reinterpret_cast<const float*>(stored.data.data())[i]);
    ordering[dialect.orders_by_token ? token : i] = dialect.orders_by_token ? i / 16 : token;
  }
  std::vector<std::span<const std::byte>> data;
  for (const gguf::Tensor& tensor : source.tensors()) {
    if (renamed(tensor.name).empty()) continue;
    const bool is_ordering = &tensor == &stored;
    writer.add_tensor(renamed(tensor.name), is_ordering ? gguf::TensorType::i32 : tensor.type,
                      tensor.shape);
    data.push_back(is_ordering ? std::as_bytes(std::span(ordering)) : tensor.data);
  }
  for (const auto& bytes : data) writer.write(bytes);
  writer.finish();
}

TEST_CASE("both kinds of assistant equal transformers, wherever the model is cut") {
  CARAT_FOR_EACH_TARGET(options);
  for (const std::string shape : {"tiny-e", "tiny-dense"}) {
    for (const std::optional<int> gpu_layers : {std::optional<int>(), {1}, {2}, {3}}) {
      CAPTURE(shape, gpu_layers.value_or(-1));
      options.gpu_layers = gpu_layers;
      const bool head_is_on_cpu = options.device == Device::cpu || gpu_layers;
      CHECK(is_within(
          assistant_error(
              assistant_logits(shape + ".F32", model_path("assistant-" + shape + ".F32"), options),
              stored_assistant_logits(shape, head_is_on_cpu)),
          float_weights));
    }
  }
}

// Only many threads would show it, and only now and then.
TEST_CASE("no step of a model or its assistant writes what it reads") {
  const std::string name =
      GENERATE(as<std::string>(), "tiny-e.qat", "tiny-dense.qat", "tiny-moe.qat");
  const gguf::File file(model_path(name));
  const gguf::File assistant_file(model_path("assistant-" + name));
  Weights weights = find_weights(file);
  add_assistant(assistant_file, weights);
  int overlaps = 0;
  for (int layers = 0; layers <= weights.config.layer_count(); ++layers) {
    for (const bool all_layers : {false, true}) {
      Graph graph = build_graph(weights, {64, 8, all_layers, {layers, layers}});
      for (kernels::Op& step : graph.program.ops) {
        const kernels::split::Operands operands(step);
        for (const kernels::Buffer* written : operands.written)
          overlaps += std::ranges::count(operands.read, written->slot, &kernels::Buffer::slot);
      }
    }
  }
  CHECK(overlaps == 0);
}

TEST_CASE("an assistant gives the same logits in every dialect") {
  const LoadOptions options = targets().front();
  const Floats expected =
      assistant_logits("tiny-e.F32", model_path("assistant-tiny-e.F32"), options);
  const OtherDialect dialect =
      GENERATE(OtherDialect{"gemma4_mtp",
                            {{"embedding_length_out", "backbone_embedding_length"},
                             {"nextn.pre_projection.weight", "mtp_pre_proj.weight"},
                             {"nextn.post_projection.weight", "mtp_post_proj.weight"},
                             {"masked_embd_centroids.weight", "mtp_centroids.weight"},
                             {"masked_embd_ordering", "mtp_token_ordering.weight"},
                             {"rope_freqs.weight", ""}},
                            true},
               OtherDialect{"gemma4_assistant",
                            {{"embedding_length_out", "n_embd_backbone"},
                             {"nextn.pre_projection.weight", "mtp.pre_projection.weight"},
                             {"nextn.post_projection.weight", "mtp.post_projection.weight"},
                             {"masked_embd_centroids.weight", "mtp.centroids.weight"},
                             {"masked_embd_ordering", "mtp.token_ordering.weight"}}});
  const TemporaryFolder folder;
  translate(dialect, folder / "assistant.gguf");
  CHECK(std::ranges::equal(assistant_logits("tiny-e.F32", folder / "assistant.gguf", options),
                           expected));
}

TEST_CASE("an assistant whose converter dropped the clusters uses its whole head") {
  EditedModel plain("assistant-tiny-e.F32");
  plain.erase_tensor("masked_embd_centroids").erase_tensor("masked_embd_ordering");
  CHECK(is_within(assistant_error(assistant_logits("tiny-e.F32", plain.save(), targets().front()),
                                  stored_assistant_logits("tiny-e", false)),
                  float_weights));
}

}  // namespace
}  // namespace carat::test
