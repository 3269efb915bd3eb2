#include "engine/sampling/grammar/number_rules.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

namespace carat {
namespace {

constexpr int max_whole_digits = 18;  // so that any integer fits in 64 bits
constexpr int bounded_decimals = 12;
constexpr int free_decimals = 17;  // all that a double can tell apart

/// A number in units of its last decimal place.
__extension__ using Units = __int128;

Units power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

/// Makes rules for the digits of a range of magnitudes that have `decimals` decimal places, and
/// are multiples of `divisor`.
class DigitRules {
 public:
  DigitRules(Grammar& grammar, int decimals, int divisor)
      : grammar_(grammar), decimals_(decimals), divisor_(divisor) {}

  Rule between(Units min, Units max) {
    std::vector<Rule> lengths;
    std::vector<int> whole_lengths;  // those of which every number is in the range
    for (int length = 1; length <= max_whole_digits; ++length) {
      const Units shortest = length == 1 ? 0 : power_of_ten(decimals_ + length - 1);
      const Units longest = power_of_ten(decimals_ + length) - 1;
      const Units from = std::max(min, shortest);
      const Units to = std::min(max, longest);
      if (divisor_ == 1 && length > 1 && from == shortest && to == longest) {
        whole_lengths.push_back(length);
      } else if (from <= to) {
        lengths.push_back(last(decimals_ + length, from, to, 0));
      }
    }
    if (!whole_lengths.empty()) {
      const Rule further =
          grammar_.repeat(digit(0, 9), whole_lengths.front() - 1, whole_lengths.back() - 1);
      const Rule fraction = last(decimals_, 0, power_of_ten(decimals_) - 1, 0);
      lengths.push_back(grammar_.sequence({digit(1, 9), further, fraction}));
    }
    return grammar_.choice(lengths);
  }

 private:
  Rule digit(int first, int final) {
    return first == final ? grammar_.symbol('0' + first)
                          : grammar_.one_of(byte_range('0' + first, '0' + final));
  }

  /// Matches the last `places` digits, after digits that leave `remainder` when they are divided.
  /// Trailing decimals may be left out where zeros would do.
  Rule last(int places, Units min, Units max, int remainder) {
    const bool is_free = min == 0 && max == power_of_ten(places) - 1;
    // Only what the digits so far add to the whole number matters.
    const std::pair key(places, static_cast<int>(remainder * power_of_ten(places) % divisor_));
    if (const auto known = free_.find(key); is_free && known != free_.end()) return known->second;
    if (places == 0) return free_[key] = remainder == 0 ? grammar_.empty() : grammar_.never();

    const Units unit = power_of_ten(places - 1);
    const auto low = static_cast<int>(min / unit);
    const auto high = static_cast<int>(max / unit);
    const auto rest_after = [&](int value) {
      return last(places - 1, value == low ? min % unit : 0, value == high ? max % unit : unit - 1,
                  (remainder * 10 + value) % divisor_);
    };
    std::vector<Rule> rests;
    for (int value = low; value <= high; ++value) rests.push_back(rest_after(value));
    std::vector<Rule> options;
    for (int first = low, end = 0; first <= high; first = end) {
      for (end = first + 1; end <= high && rests[end - low] == rests[first - low];) ++end;
      options.push_back(grammar_.sequence({digit(first, end - 1), rests[first - low]}));
    }

    Rule rule = grammar_.choice(options);
    if (places == decimals_) rule = grammar_.sequence({grammar_.symbol('.'), rule});
    if (places <= decimals_ && min == 0) rule = grammar_.optional(rule);
    if (is_free) free_[key] = rule;
    return rule;
  }

  Grammar& grammar_;
  int decimals_;
  int divisor_;
  std::map<std::pair<int, int>, Rule> free_;
};

/// Returns the smallest number of units that a lower bound admits.
Units min_units(Bound bound, int decimals) {
  const auto limit = static_cast<long double>(power_of_ten(max_whole_digits + decimals));
  long double units = std::clamp(bound.value * power_of_ten(decimals), -limit, limit);
  // 0.1 has no exact binary form, and the product must not land just beside its true value.
  if (std::abs(units - std::round(units)) <= std::abs(units) * 1e-18L) units = std::round(units);
  if (!bound.is_exclusive) return static_cast<Units>(std::ceil(units));
  // Whoever reads a fraction as a double must still find it past the bound.
  const long double margin = decimals > 0 ? std::abs(units) * 1e-15L : 0;
  return static_cast<Units>(std::floor(units + margin)) + 1;
}

Rule any_number(Grammar& g) {
  const Rule digit = g.one_of(byte_range('0', '9'));
  const Rule whole = g.choice(
      {g.symbol('0'),
       g.sequence({g.one_of(byte_range('1', '9')), g.repeat(digit, 0, max_whole_digits - 1)})});
  const Rule fraction = g.sequence({g.symbol('.'), g.repeat(digit, 1, free_decimals)});
  const Rule exponent = g.sequence(
      {g.one_of(bytes_in("eE")), g.optional(g.one_of(bytes_in("+-"))), g.repeat(digit, 1, 2)});
  return g.sequence({g.optional(g.symbol('-')), whole, g.optional(fraction), g.optional(exponent)});
}

}  // namespace

void NumberRange::raise_min(Bound bound) {
  if (!min || bound.value > min->value || (bound.value == min->value && bound.is_exclusive))
    min = bound;
}

void NumberRange::lower_max(Bound bound) {
  if (!max || bound.value < max->value || (bound.value == max->value && bound.is_exclusive))
    max = bound;
}

bool NumberRange::contains(long double value) const {
  if (min && (min->is_exclusive ? value <= min->value : value < min->value)) return false;
  if (max && (max->is_exclusive ? value >= max->value : value > max->value)) return false;
  return divisor == 0 || std::fmod(value, divisor) == 0;
}

Rule number_rule(Grammar& grammar, const NumberRange& range) {
  if (range.divisor == 0 && !range.min && !range.max) return any_number(grammar);
  const int decimals = range.divisor > 0 ? 0 : bounded_decimals;
  const Units limit = power_of_ten(max_whole_digits + decimals);
  const Units min = range.min ? min_units(*range.min, decimals) : -limit;
  const Units max =
      range.max ? -min_units({-range.max->value, range.max->is_exclusive}, decimals) : limit;

  DigitRules digits(grammar, decimals, std::max(range.divisor, 1));
  const Rule negative = digits.between(std::max<Units>(-max, 1), -min);
  return grammar.choice({grammar.sequence({grammar.symbol('-'), negative}),
                         digits.between(std::max<Units>(min, 0), max)});
}

}  // namespace carat
