#include "examples/carat/check/metrics.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

namespace carat::check {
namespace {

using Values = Eigen::Map<const Eigen::ArrayXf>;

/// The softmax of a row is powers / sum. Sums are in double: a row has 262,144 terms.
struct Softmax {
  explicit Softmax(const Values& logits)
      : largest(logits.maxCoeff(&top)),
        powers((logits - largest).exp()),
        sum(powers.cast<double>().sum()) {}

  double log_sum_exp() const { return largest + std::log(sum); }

  Eigen::Index top = 0;
  float largest;
  Eigen::ArrayXf powers;
  double sum;
};

}  // namespace

std::vector<double> negative_log_likelihoods(std::span<const float> logits,
                                             std::span<const Token> targets, int threads) {
  const Eigen::Index vocabulary = std::ssize(logits) / std::ssize(targets);
  std::vector<double> results(targets.size());
#pragma omp parallel for num_threads(threads)
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Values row(&logits[i * vocabulary], vocabulary);
    results[i] = Softmax(row).log_sum_exp() - row[targets[i]];
  }
  return results;
}

std::vector<Divergence> divergences(std::span<const float> base, std::span<const float> other,
                                    int vocabulary, int threads) {
  std::vector<Divergence> results(base.size() / vocabulary);
#pragma omp parallel for num_threads(threads)
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Values a(&base[i * vocabulary], vocabulary);
    const Values b(&other[i * vocabulary], vocabulary);
    const Softmax p(a);
    const Softmax q(b);
    const double mean_gap = (p.powers * (a - b)).cast<double>().sum() / p.sum;
    results[i] = {std::max(0.0, mean_gap - (p.log_sum_exp() - q.log_sum_exp())), p.top == q.top};
  }
  return results;
}

double relative_error(std::span<const float> found, std::span<const float> expected) {
  const Eigen::ArrayXd a = Values(found.data(), std::ssize(found)).cast<double>();
  const Eigen::ArrayXd b = Values(expected.data(), std::ssize(expected)).cast<double>();
  const double difference = (a - b).matrix().norm();
  if (std::isnan(difference)) return std::numeric_limits<double>::infinity();
  return difference == 0 ? 0 : difference / b.matrix().norm();
}

}  // namespace carat::check
