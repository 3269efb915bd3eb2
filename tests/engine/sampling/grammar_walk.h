// Random answers of a grammar, for tests, fuzzing and measurements.
#pragma once

#include <optional>
#include <random>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "engine/sampling/grammar/answer_grammar.h"
#include "engine/sampling/grammar/matcher.h"

namespace carat::test {

/// Returns the symbols of a random answer without a thought or the end symbol, or nullopt if it has
/// not ended after `max_length` of them. The longer it is, the more it favours those that close
/// something. It throws std::logic_error at a dead end.
inline std::optional<Spelling> random_walk(const AnswerGrammar& answer, std::mt19937& random,
                                           std::size_t max_length) {
  Matcher matcher(answer.grammar, answer.answer);
  Spelling walk;
  for (Matcher::State state = Matcher::start; walk.size() < max_length;) {
    const SymbolSet next = matcher.next_symbols(state);
    if (next.none()) throw std::logic_error("the grammar has a dead end");
    const double haste = 1 + static_cast<double>(walk.size()) / 100;
    std::vector<double> weights(symbols::count);
    for (Symbol symbol = 0; symbol < symbols::count; ++symbol) {
      if (!next[symbol] || symbol == symbols::channel_begin) continue;
      const bool ends_string = symbol == '"' || symbol == symbols::quote;
      // Only inside a string are these brackets allowed together.
      const bool closes =
          (symbol == '}' && !next['{']) || (symbol == ']' && !next['}']) || symbol == symbols::end;
      weights[symbol] = ends_string     ? 10 * haste
                        : closes        ? haste * haste
                        : symbol == ',' ? 8
                        : symbol > '~'  ? 0.1
                        : symbol <= ' ' ? 0.3
                                        : 1;
    }
    const Symbol symbol = std::discrete_distribution<>(weights.begin(), weights.end())(random);
    if (symbol == symbols::end) return walk;
    walk.push_back(symbol);
    state = matcher.step(state, symbol);
  }
  return {};
}

}  // namespace carat::test
