#include <fmt/format.h>

#include "kernels/api/arguments.h"
#include "kernels/api/gpu.h"
#include "kernels/api/runner.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/top_k.h"

namespace carat::kernels {
namespace {

class CpuSelector final : public Selector {
 public:
  CpuSelector(int vocabulary, int count, const Options& options)
      : Selector(vocabulary, count, options),
        set_(cpu::choose_set({options.isa, options.threads})),
        threads_(cpu::choose_threads({options.isa, options.threads})),
        logits_(copy_count()),
        best_(options.max_rows * max_candidates) {}

  std::string description() const override {
    return fmt::format("CPU, {}, {} thread{}", set_.name, threads_, threads_ == 1 ? "" : "s");
  }

 private:
  void load(std::span<const float> logits) override {
    for (std::vector<float>& copy : logits_) copy.assign(logits.begin(), logits.end());
  }

  /// As in a Head step, a row goes to one thread.
  void launch(int index) override {
    const int in_each = options_.copies.in_each;
#pragma omp parallel num_threads(threads_) if (rows_ > 1)
    for (const std::span<const float> logits :
         std::span(logits_).subspan(index * in_each, in_each)) {
#pragma omp for
      for (int row = 0; row < rows_; ++row) {
        cpu::select_candidates(*set_.kernels, logits.subspan(row * vocabulary_, vocabulary_), 0,
                               std::span(best_).subspan(row * max_candidates, count_));
      }
    }
  }

  const TokenLogit* candidates() const override { return best_.data(); }

  cpu::InstructionSet set_;
  int threads_;
  std::vector<std::vector<float>> logits_;
  std::vector<TokenLogit> best_;
};

std::unique_ptr<Runner> make_selector(int vocabulary, int count, const Options& options) {
  check_selection(vocabulary, count);
  if (options.gpu) return make_gpu_selector(vocabulary, count, options);
  return std::make_unique<CpuSelector>(vocabulary, count, options);
}

}  // namespace

std::vector<std::int32_t> Selector::select(std::span<const float> logits) {
  const int rows = count_rows("logits", logits.size(), vocabulary_, options_.max_rows);
  rows_ = 0;  // until the logits are in place
  load(logits);
  rows_ = rows;
  launch(0);
  std::vector<std::int32_t> tokens;
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < count_; ++i) tokens.push_back(candidates()[row * max_candidates + i].token);
  }
  return tokens;
}

Selection::Selection(int vocabulary, int count, const Options& options)
    : Kernel(make_selector(vocabulary, count, options)) {}

std::vector<std::int32_t> Selection::operator()(std::span<const float> logits) {
  return static_cast<Selector&>(*runner_).select(logits);
}

}  // namespace carat::kernels
