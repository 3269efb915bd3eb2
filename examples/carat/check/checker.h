// Holds the engine against the reference, in two runs over one text:
//
// - Layer by layer. After each layer the engine's output is compared with the reference's and then
//   replaced by it, so an error belongs to the layer in which it shows.
// - End to end. The engine runs exactly as it does in a chat, and its logits are compared.
//
// How much error sound kernels make depends on the weights, above all on their outliers. So each
// limit is a multiple of the error that the reference itself makes on this file and text when it
// rounds as the kernels do. A sliding window that is off by one can hide below such a limit, so it
// has a test of its own. docs/guide/accuracy.md has the evidence for the multiples.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "carat/model.h"

namespace carat::check {

/// One layer's worst position. The LM head counts as one more layer after the last.
struct LayerError {
  int position = 0;
  double error = 0;
  double limit = 0;
  int extra_window = 0;  ///< -1 or 1 if the output fits a sliding window that is so much longer
};

/// How one family of kernels did in prefill or in decode.
struct Outcome {
  int positions = 0;       ///< how many had their logits compared
  double kl = 0;           ///< the mean of KL(reference || engine)
  double top1 = 0;         ///< the share of positions with the same best token
  double logit_error = 0;  ///< the median over the positions
  double logit_limit = 0;
  std::vector<LayerError> layers;
  std::string failure;  ///< the message, if the engine threw

  std::optional<int> first_departure() const;
  bool passed() const {
    return failure.empty() && logit_error <= logit_limit && !first_departure();
  }
};

struct Outcomes {
  std::string backend;
  ModelInfo info;
  Outcome prefill;
  Outcome decode;
};

/// The number of tokens that a check of this file needs: its window, and a page or two more.
int text_length(const std::filesystem::path& path);

class Checker {
 public:
  /// Runs the reference, and closes the file again. `tokens` has `text_length(path)` of them.
  /// Throws Error if the reference's own values are not finite.
  Checker(const std::filesystem::path& path, std::vector<Token> tokens, int threads,
          CacheType cache_type = CacheType::f16,
          const std::function<void(int done, int total)>& on_progress = {});
  ~Checker();

  /// Loads the model to be checked, with this as LoadOptions::on_layer.
  using Load = std::function<Model(const decltype(LoadOptions::on_layer)&)>;

  /// `short_text` stops just past the first page edge, which saves most of the time.
  Outcomes check(const Load& load, bool short_text = false) const;

  /// What rounding alone does to the reference's logits, end to end on the short text.
  Outcome rounding() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace carat::check
