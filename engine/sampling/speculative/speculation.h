// How much one answer drafts at each step: whatever promises the most tokens a second.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "carat/sequence.h"
#include "engine/sampling/speculative/drafter.h"

namespace carat {

/// The length that gives the most tokens a second, if `streams` all draft as many and a backlog is
/// repaid over `horizon` tokens.
int best_length(const DraftEstimate& prospect, const StepCosts& costs, int streams, int horizon);

class Speculation {
 public:
  /// Throws if `length` is out of range; see GenerateOptions::draft.
  Speculation(std::unique_ptr<Drafter> drafter, std::optional<int> length);

  /// Settles the length of the next draft, up to `most`, and returns whether there is to be one.
  /// `streams` share the step.
  bool plan(Stream& stream, int streams, int most, int generated);

  /// Writes the planned drafts into their streams, in shared batches. They are of one model.
  static void write(std::span<Speculation* const> planned);

  bool reads_hidden() const { return fixed_length_ != 0 && drafter_->reads_hidden(); }

  /// Hears of each guess up to the first wrong one.
  void learn(bool was_right);

  /// Once the answer is over, so that another may have what the drafter holds.
  void end() { drafter_.reset(); }

  void report(Statistics& statistics) const;

 private:
  int choose(const DraftEstimate& prospect, const StepCosts& costs, int streams, int generated);
  bool is_writing() const { return std::ssize(stream_->draft()) < length_; }

  std::unique_ptr<Drafter> drafter_;
  std::optional<int> fixed_length_;
  double savings_ = 0;  ///< seconds that may be spent on trying a drafter that seems not to pay

  Stream* stream_ = nullptr;
  int length_ = 0;
  std::vector<Chunk> chunks_;  ///< of the batch, in the first of those that share it

  int drafted_ = 0;
  int accepted_ = 0;
};

}  // namespace carat
