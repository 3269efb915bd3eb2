#include "tests/engine/compare.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <map>
#include <mutex>

#include "tests/engine/models.h"

namespace carat::test {
namespace {

struct LargestErrors {
  ~LargestErrors() {
    if (std::getenv("CARAT_PRINT_ERRORS") == nullptr) return;
    for (const auto& [limit, error] : by_limit)
      std::printf("%-32s largest error %.2e, limit %.2e\n", limit.first.c_str(), error,
                  limit.second);
  }

  std::mutex mutex;
  std::map<std::pair<std::string, double>, double> by_limit;
};

}  // namespace

bool is_within(double error, const Limit& limit, Device device) {
  static LargestErrors largest;
  const double allowed = device == Device::cuda ? limit.gpu : limit.cpu;
  const std::scoped_lock lock(largest.mutex);
  double& so_far = largest.by_limit[{limit.name, allowed}];
  so_far = std::max(so_far, error);
  if (error <= allowed) return true;
  std::fprintf(stderr, "%s: the error of %.2e is over the limit of %.2e\n", limit.name, error,
               allowed);
  return false;
}

Floats read_fixture(const std::string& name) {
  const std::string path = CARAT_SOURCE_DIR "/tests/fixtures/" + name + ".f32";
  Floats values(std::filesystem::file_size(path) / sizeof(float));
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float)))
    throw Error("cannot read " + path);
  return values;
}

Floats stored_logits(const std::string& model) { return read_fixture("logits/" + model); }

Floats stored_part(std::span<const float> rows) {
  constexpr int stride = vocabulary_size / stored_columns;
  Floats part;
  for (std::size_t position = 0; position < rows.size() / vocabulary_size; ++position) {
    for (std::size_t token = position % stride; token < vocabulary_size; token += stride)
      part.push_back(rows[position * vocabulary_size + token]);
  }
  return part;
}

bool has_float_weights(const std::string& model) {
  return model.ends_with("F32") || model.ends_with("F16");
}

std::vector<bool> router_ties(const std::string& model) {
  std::vector<bool> ties(stored_positions);
  if (!model.starts_with("tiny-moe")) return ties;
  // The scores spread by about 2, and are about as far off as the logits: by 0.05% with float
  // weights, and by 3% with quantised ones. A tie is a margin within a few times that.
  const float least_margin = has_float_weights(model) ? 0.005F : 0.2F;
  const Floats margins = read_fixture("logits/" + model + ".margins");
  for (int i = 0; i < stored_positions; ++i) ties[i] = margins.at(i) < least_margin;
  return ties;
}

std::vector<double> row_errors(std::span<const float> found, std::span<const float> expected,
                               int columns) {
  constexpr double incomparable = std::numeric_limits<double>::infinity();
  if (found.size() != expected.size() || found.empty()) return {incomparable};
  std::vector<double> rows;
  double scale = 0;
  for (std::size_t start = 0; start < found.size(); start += columns) {
    double squares = 0;
    for (std::size_t i = start; i < start + columns; ++i) {
      squares += (found[i] - expected[i]) * (found[i] - expected[i]);
      scale += expected[i] * expected[i];
    }
    if (!std::isfinite(squares)) return {incomparable};
    rows.push_back(squares / columns);
  }
  for (double& error : rows) error = std::sqrt(error / (scale / expected.size()));
  return rows;
}

double worst_row_error(std::span<const float> found, std::span<const float> expected, int columns) {
  return std::ranges::max(row_errors(found, expected, columns));
}

double worst_row_error(std::span<const float> found, std::span<const float> expected) {
  return worst_row_error(found, expected, vocabulary_size);
}

Floats all_logits(const Model& model, std::span<const Token> tokens, int step) {
  Sequence sequence(model);
  Floats rows;
  for (std::size_t done = 0; done < tokens.size(); done += step) {
    sequence.feed(tokens.subspan(done, std::min<std::size_t>(step, tokens.size() - done)),
                  Logits::all);
    rows.insert(rows.end(), sequence.logits().begin(), sequence.logits().end());
  }
  return rows;
}

Floats last_logits(const Model& model, std::span<const Token> tokens) {
  Sequence sequence(model);
  sequence.feed(tokens);
  return {sequence.logits().begin(), sequence.logits().end()};
}

std::span<const float> row(const Floats& rows, int position) {
  return std::span(rows).subspan(position * vocabulary_size, vocabulary_size);
}

}  // namespace carat::test
