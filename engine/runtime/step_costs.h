// How long batches take, learnt from those that have run.
#pragma once

#include <array>

namespace carat {

class StepCosts {
 public:
  static constexpr int most_rows = 64;

  void record(int rows, int num_outputs, int streams, double seconds);

  // Both are 0 until they have been measured.
  double step_seconds(int rows) const;
  double prompt_row_seconds() const { return prompt_row_; }

  /// How many shared the last step.
  int streams() const { return streams_; }

 private:
  double relative(int rows) const;

  // A step takes `unit_` times a factor for its rows. The unit drifts with depth and with the
  // machine's load, which a run of equal steps shows; a change of size shows the factor.
  double unit_ = 0;
  std::array<float, most_rows + 1> factors_ = {0, 1};  ///< 0 where no step has had so many rows
  int steps_ = 0;                                      ///< counted until warm
  int last_rows_ = 0;
  int repeats_ = 0;

  double prompt_row_ = 0;
  int streams_ = 1;
};

}  // namespace carat
