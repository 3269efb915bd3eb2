#include "tests/engine/compare.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>

#include "tests/engine/models.h"

namespace carat::test {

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

double row_error(std::span<const float> found, std::span<const float> expected, int columns,
                 double share) {
  constexpr double incomparable = std::numeric_limits<double>::infinity();
  if (found.size() != expected.size() || found.empty()) return incomparable;
  std::vector<double> rows;
  double scale = 0;
  for (std::size_t start = 0; start < found.size(); start += columns) {
    double squares = 0;
    for (std::size_t i = start; i < start + columns; ++i) {
      squares += (found[i] - expected[i]) * (found[i] - expected[i]);
      scale += expected[i] * expected[i];
    }
    if (!std::isfinite(squares)) return incomparable;
    rows.push_back(squares / columns);
  }
  std::ranges::sort(rows);
  const auto rank = static_cast<std::size_t>(std::ceil(share * rows.size())) - 1;
  return std::sqrt(rows[rank] / (scale / expected.size()));
}

double worst_row_error(std::span<const float> found, std::span<const float> expected, int columns) {
  return row_error(found, expected, columns, 1);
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
