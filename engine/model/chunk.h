#pragma once

#include <cstdint>
#include <span>

#include "engine/model/gemma4.h"
#include "kernels/backend.h"

namespace carat {

/// The tokens of an image or a clip are negative; see multimodal/media_spans.h.
inline bool is_media_token(std::int32_t token) { return token < 0; }

/// One sequence's part of a batch: consecutive tokens, and the buffers for their outputs. A prefill
/// chunk has many tokens; a decode chunk has one, and those of its draft.
struct Chunk {
  std::span<const std::int32_t> tokens = {};
  int position = 0;  ///< of the first token
  kernels::PageTables tables = {};

  int num_outputs = 0;  ///< how many of the last tokens have outputs
  /// Each output is either a whole row of logits or a fixed number of top-k candidates.
  std::span<float> logits = {};
  std::span<kernels::TokenLogit> candidates = {};
  std::span<float> hidden = {};  ///< if not empty, receives a row of Ports::hidden for each output

  Pass pass = Pass::model;
  /// Input embeddings (rows of Ports::embeddings) for the tokens from `first_embedding` on. Either
  /// all of those tokens have outputs or none has.
  std::span<const float> embeddings = {};
  int first_embedding = 0;
  bool is_causal = false;  ///< keeps those tokens from seeing later ones, as an image's may

  bool is_known_finite = false;  ///< set by the run, if the backend has checked the logits itself

  int size() const { return static_cast<int>(tokens.size()); }
  int end() const { return position + size(); }
};

}  // namespace carat
