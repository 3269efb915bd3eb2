#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "carat/export.h"
#include "carat/model.h"
#include "carat/sampling.h"

namespace carat {

/// Which logits a feed computes.
enum class Logits {
  none,
  last,  ///< of its last position
  all,   ///< of each of its positions
  top,   ///< the 64 best of its last position, which spares a GPU copying the whole row
};

struct ScoredToken {
  Token token = 0;
  float logit = 0;
};

enum class Finish {
  end,      ///< the model ended its turn, or wrote a stop string
  length,   ///< `max_tokens` was reached
  context,  ///< the context is full
  stopped,  ///< the caller asked to stop
};

struct GenerateOptions {
  Sampling sampling = {};
  std::optional<int> max_tokens = {};
  /// The draft length for speculative decoding, from 0 to 7. If unset, it follows what proves
  /// fastest. It changes the speed and never the tokens.
  std::optional<int> draft = {};
  /// Meant for benchmarks only. Sees each draft, which would follow `tokens`, and may change it.
  std::function<void(std::span<const Token> tokens, std::span<Token> draft)> on_draft = {};
};

struct Statistics {
  int prompt_tokens = 0;
  int cached_tokens = 0;          ///< prompt tokens that were found in the KV cache
  int generated_tokens = 0;       ///< the end token included
  double prompt_seconds = 0;      ///< prefill: the time to the first token
  double generation_seconds = 0;  ///< decode: the time after the first token
  int drafted_tokens = 0;
  int accepted_tokens = 0;  ///< of those drafted
  int thought_tokens = 0;   ///< of those generated
};

struct Generation {
  Finish finish = Finish::end;
  Statistics statistics;
};

/// A run of tokens with its KV cache: the level below Chat. It computes on the calling thread. One
/// thread at a time may use it, and sequences on different threads are batched together.
///
/// Others can find its tokens in the model's prefix cache for as long as it holds them.
class CARAT_EXPORT Sequence {
 public:
  explicit Sequence(const Model& model);
  /// A copy shares the KV pages, and the two go on independently.
  Sequence(const Sequence& other);
  Sequence& operator=(const Sequence& other);
  Sequence(Sequence&& other) noexcept;
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  /// Appends the tokens and computes every one of them, without looking in the prefix cache. If it
  /// is stopped, it appends only some and returns false. If it throws, it appends none.
  bool feed(std::span<const Token> tokens, Logits logits = Logits::last,
            const Control& control = {});

  struct Feed {
    Sequence* sequence = nullptr;
    std::span<const Token> tokens = {};
    Logits logits = Logits::last;
  };

  /// Feeds distinct sequences of one model in shared batches.
  static bool feed_together(std::span<const Feed> feeds, const Control& control = {});

  /// The soft-capped logits that the last feed asked for, a row of the vocabulary's size for each
  /// position. Valid until the sequence next changes.
  std::span<const float> logits() const;

  /// The same after a feed with `Logits::top`, best first.
  std::span<const ScoredToken> top() const;

  /// Makes `prompt` the whole sequence, prefills what neither it nor the prefix cache holds, and
  /// then samples and appends tokens. `on_token` gets all but the end token, and returns false to
  /// stop.
  Generation generate(std::span<const Token> prompt, const GenerateOptions& options,
                      const std::function<bool(Token)>& on_token, const Control& control = {});

  /// Keeps the first `size` tokens. Any whose keys and values have left the sliding window are
  /// computed again when they are next needed.
  void rewind(int size);

  std::span<const Token> tokens() const;

  /// These write and read the tokens with their KV cache, as `Chat::save` and `Chat::load` do.
  void save(const std::filesystem::path& path) const;
  void load(const std::filesystem::path& path);

 private:
  struct CARAT_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace carat
