// Compares logits with those of transformers, and with other ways to compute the same thing.
#include <algorithm>
#include <cmath>

#include "kernels/backend.h"
#include "tests/engine/each_target.h"

namespace carat::test {
namespace {

void check_against_transformers(const Floats& rows, const std::string& model) {
  std::vector<double> errors = row_errors(stored_part(rows), stored_logits(model), stored_columns);
  const std::vector<bool> ties = router_ties(model);
  REQUIRE(errors.size() == ties.size());
  double worst = 0;
  double worst_at_tie = 0;
  for (std::size_t i = 0; i < errors.size(); ++i) {
    double& largest = ties[i] ? worst_at_tie : worst;
    largest = std::max(largest, errors[i]);
  }
  CHECK(is_within(worst, has_float_weights(model) ? float_weights : quantised_weights));
  CHECK(is_within(worst_at_tie, router_tie));
  std::ranges::sort(errors);
  CHECK(is_within(errors[errors.size() / 2], quantised_median));
}

TEST_CASE("logits equal those of transformers for every shape, type and head ratio") {
  CARAT_FOR_EACH_TARGET(options);
  for (const std::string& name : reference_models()) {
    CAPTURE(name);
    const Model model = Model::load(model_path(name), options);
    const Floats rows = all_logits(model, sample_tokens(stored_positions));
    check_against_transformers(rows, name);
  }
}

TEST_CASE("decoding one token at a time equals transformers") {
  CARAT_FOR_EACH_TARGET(options);
  for (const std::string name :
       {"tiny-e.qat", "tiny-dense.Q4_K_M", "tiny-dense.F32", "tiny-moe.F32", "tiny-moe.qat",
        "extreme.F16", "extreme.qat", "ratio-1-16.F32", "ratio-16-1.F32", "ratio-8-8.F32"}) {
    CAPTURE(name);
    const Model model = Model::load(model_path(name), options);
    const Floats rows = all_logits(model, sample_tokens(stored_positions), 1);
    check_against_transformers(rows, name);
  }
}

TEST_CASE("a short prompt equals transformers, whole and in small steps", "[emulated]") {
  CARAT_FOR_EACH_TARGET(options);
  constexpr int positions = 32;
  for (const std::string name : {"tiny-e.qat", "tiny-e.Q8_0", "tiny-dense.Q4_K_M"}) {
    const Model model = Model::load(model_path(name), options);
    Floats expected = stored_logits(name);
    expected.resize(positions * stored_columns);
    for (const int step : {positions, 3}) {
      CAPTURE(name, step);
      const Floats rows = all_logits(model, sample_tokens(positions), step);
      CHECK(is_within(worst_row_error(stored_part(rows), expected, stored_columns),
                      quantised_weights));
    }
  }
}

TEST_CASE("chunked equals whole, across page and window edges") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(model_path("tiny-e.F32"), options);
  const std::vector<Token> tokens = sample_tokens(150);
  const Floats whole = all_logits(model, tokens);
  for (const int step : {9, 24, 63, 65}) {
    CAPTURE(step);
    CHECK(is_within(worst_row_error(all_logits(model, tokens, step), whole), against_itself));
  }
}

TEST_CASE("skipping the layers that no logit depends on changes nothing") {
  CARAT_FOR_EACH_TARGET(options);
  const std::vector<Token> tokens = sample_tokens(150);
  for (const std::string name : {"tiny-e.F32", "tiny-dense.F32"}) {
    const Floats full = all_logits(Model::load(model_path(name), options), tokens);
    for (const auto& [batch, all_layers] : {std::pair{0, false}, {0, true}, {37, false}}) {
      CAPTURE(name);
      INFO("batch " + std::to_string(batch) + (all_layers ? ", all layers" : ""));
      LoadOptions variant = options;
      variant.batch = batch;
      variant.all_layers = all_layers;
      const Floats last = last_logits(Model::load(model_path(name), variant), tokens);
      CHECK(is_within(worst_row_error(last, row(full, 149)), against_itself));
    }
  }
}

TEST_CASE("a few rows at once have the same bits as one at a time") {
  CARAT_FOR_EACH_TARGET(options);
  const std::vector<Token> tokens = sample_tokens(72);
  for (const std::string name : {"tiny-e.qat", "tiny-dense.qat", "tiny-moe.Q4_K_M"}) {
    const Model model = Model::load(model_path(name), options);
    const Floats singly = all_logits(model, tokens, 1);
    for (int step = 2; step <= kernels::max_exact_rows; ++step) {
      CAPTURE(name, step);
      CHECK(std::ranges::equal(all_logits(model, tokens, step), singly));
    }
  }
}

TEST_CASE("sequences fed together equal lone ones") {
  CARAT_FOR_EACH_TARGET(options);
  options.batch = 96;
  const Model model = Model::load(model_path("tiny-e.F32"), options);
  const std::vector<std::vector<Token>> prompts = {sample_tokens(130, 0), sample_tokens(1, 1),
                                                   sample_tokens(70, 2), sample_tokens(30, 3)};
  std::vector<Sequence> sequences;
  sequences.reserve(prompts.size());
  std::vector<Sequence::Feed> feeds;
  for (const Logits logits : {Logits::last, Logits::last, Logits::all, Logits::none})
    feeds.push_back({&sequences.emplace_back(model), prompts[feeds.size()], logits});

  REQUIRE(Sequence::feed_together(feeds));
  CHECK(is_within(worst_row_error(sequences[0].logits(), last_logits(model, prompts[0])),
                  against_itself));
  CHECK(is_within(worst_row_error(sequences[1].logits(), last_logits(model, prompts[1])),
                  against_itself));
  CHECK(is_within(worst_row_error(sequences[2].logits(), all_logits(model, prompts[2])),
                  against_itself));
  CHECK(sequences[3].logits().empty());

  const std::vector<Token> next = {700};
  for (Sequence::Feed& feed : feeds) feed = {feed.sequence, next};
  REQUIRE(Sequence::feed_together(feeds));
  for (const Sequence& sequence : sequences) {
    CHECK(is_within(worst_row_error(sequence.logits(), last_logits(model, sequence.tokens())),
                    against_itself));
  }
}

TEST_CASE("the top logits are the best of the whole row, even beside a feed that wants that") {
  CARAT_FOR_EACH_TARGET(options);
  const Model model = Model::load(model_path("tiny-e.qat"), options);
  const std::vector<Token> tokens = sample_tokens(4);
  Sequence best(model);
  Sequence whole(model);
  REQUIRE(Sequence::feed_together(
      std::vector<Sequence::Feed>{{&best, tokens, Logits::top}, {&whole, tokens, Logits::last}}));
  CHECK(best.logits().empty());
  CHECK(whole.top().empty());

  Floats sorted(whole.logits().begin(), whole.logits().end());
  std::ranges::sort(sorted, std::greater());
  REQUIRE(best.top().size() == 64);
  for (std::size_t i = 0; i < 64; ++i) {
    CHECK(std::abs(best.top()[i].logit - sorted[i]) < 1e-5);  // the soft cap may round apart
    CHECK(whole.logits()[best.top()[i].token] == sorted[i]);
  }
  best.rewind(3);
  CHECK(best.top().empty());
}

TEST_CASE("rewinds of any depth, reused pages and a growing cache leave the logits as they were") {
  CARAT_FOR_EACH_TARGET(options);
  options.batch = 64;
  const Model model = Model::load(model_path("tiny-e.F32"), options);
  const std::vector<Token> tokens = sample_tokens(330);
  const std::vector<Token> detour = sample_tokens(5, 1);
  const Floats expected = all_logits(model, tokens);

  Sequence sequence(model);
  sequence.feed(tokens, Logits::none);
  for (const int size : {329, 320, 300, 256, 130, 64, 0}) {
    CAPTURE(size);
    sequence.rewind(size);
    sequence.feed(detour);
    sequence.rewind(size);
    sequence.feed(std::span(tokens).subspan(size, 1));
    CHECK(is_within(worst_row_error(sequence.logits(), row(expected, size)), against_itself));
  }
}

TEST_CASE("the stored logits would notice any one norm or scale left out") {
  const std::vector<Token> tokens = sample_tokens(stored_positions);
  const auto logits_of = [&](const std::filesystem::path& path) {
    return stored_part(
        all_logits(Model::load(path, targets().front()), std::span(tokens).first(30)));
  };
  const auto check_noticed = [&](const std::string& model, const std::vector<std::string>& names) {
    const Floats whole = logits_of(model_path(model));
    for (const std::string& name : names) {
      CAPTURE(name);
      EditedModel edited(model);
      std::ranges::fill(edited.tensor(name).floats(), 1.0F);
      CHECK(worst_row_error(logits_of(edited.save()), whole, stored_columns) >
            (has_float_weights(model) ? clear_difference : quantised_weights.cpu));
    }
  };
  check_noticed("tiny-e.qat",
                {"output_norm", "per_layer_proj_norm", "blk.1.attn_norm", "blk.1.attn_q_norm",
                 "blk.1.attn_k_norm", "blk.1.post_attention_norm", "blk.1.ffn_norm",
                 "blk.1.post_ffw_norm", "blk.1.post_norm", "blk.1.layer_output_scale"});
  check_noticed("tiny-moe.F32",
                {"blk.1.ffn_gate_inp.scale", "blk.1.pre_ffw_norm_2", "blk.1.ffn_down_exps.scale",
                 "blk.1.post_ffw_norm_1", "blk.1.post_ffw_norm_2"});
}

TEST_CASE("the stored logits would notice an epsilon that is 100 times too large") {
  for (const std::string name : {"tiny-e.F32", "faint.F32"}) {
    CAPTURE(name);
    EditedModel edited(name);
    edited.set("gemma4.attention.layer_norm_rms_epsilon", 1e-4F);
    const Floats rows =
        all_logits(Model::load(edited.save(), targets().front()), sample_tokens(stored_positions));
    CHECK(worst_row_error(stored_part(rows), stored_logits(name), stored_columns) >
          float_weights.cpu);
  }
}

TEST_CASE("harmless differences between files change no bit") {
  CARAT_FOR_EACH_TARGET(options);
  const auto logits_of = [&](const std::filesystem::path& path) {
    return all_logits(Model::load(path, options), sample_tokens(20));
  };
  EditedModel edited("tiny-e.qat");
  SECTION("dead keys and values in a shared layer") {
    for (const std::string name : {"attn_k", "attn_k_norm", "attn_v"})
      edited.copy_tensor("blk.0." + name, "blk.4." + name);
  }
  SECTION("a head of its own") { edited.copy_tensor("token_embd", "output"); }
  SECTION("vision tensors, of a type that carat lacks") {
    edited.zero_tensor("v.blk.0.attn_q", gguf::TensorType::iq1_s, {256, 32});
  }
  SECTION("other integer types, and an array for a scalar") {
    edited.set("gemma4.block_count", std::int64_t{6})
        .set("gemma4.attention.head_count", std::vector<std::uint8_t>(6, 4));
  }
  SECTION("the least alignment") { edited.set("general.alignment", 8U); }
  CHECK(std::ranges::equal(logits_of(edited.save()), logits_of(model_path("tiny-e.qat"))));
}

}  // namespace
}  // namespace carat::test
