#include "engine/sampling/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace carat {
namespace {

constexpr int max_whole_digits = 18;  // so that any integer fits in 64 bits
constexpr int bounded_decimals = 12;
constexpr int free_decimals = 17;  // all that a double can tell apart

/// A number in units of its last decimal place.
__extension__ using Units = __int128;

Units power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

/// The digits of magnitudes from one to another, which have `decimals` places.
class Digits {
 public:
  Digits(Grammar& grammar, int decimals) : grammar_(grammar), decimals_(decimals) {}

  Rule between(Units least, Units most) {
    std::vector<Rule> lengths;
    for (int places = decimals_ + 1; places <= decimals_ + max_whole_digits; ++places) {
      const Units shortest = places == decimals_ + 1 ? 0 : power_of_ten(places - 1);
      const Units from = std::max(least, shortest);
      const Units to = std::min(most, power_of_ten(places) - 1);
      if (from <= to) lengths.push_back(last(places, from, to));
    }
    return grammar_.choice(lengths);
  }

 private:
  /// The last `places` digits. Trailing decimals may be left out where zeros would do.
  Rule last(int places, Units least, Units most) {
    if (places == 0) return grammar_.empty();
    const bool is_free = least == 0 && most == power_of_ten(places) - 1;
    if (is_free && free_[places] != 0) return free_[places];

    const Units unit = power_of_ten(places - 1);
    const auto low = static_cast<int>(least / unit);
    const auto high = static_cast<int>(most / unit);
    std::vector<Rule> options;
    const auto add = [&](int first, int final, Units from, Units to) {
      const Rule digit = grammar_.one_of(byte_range('0' + first, '0' + final));
      options.push_back(grammar_.sequence({digit, last(places - 1, from, to)}));
    };
    if (is_free) {
      add(0, 9, 0, unit - 1);
    } else if (low == high) {
      add(low, low, least % unit, most % unit);
    } else {
      add(low, low, least % unit, unit - 1);
      add(low + 1, high - 1, 0, unit - 1);
      add(high, high, 0, most % unit);
    }

    Rule rule = grammar_.choice(options);
    if (places == decimals_) rule = grammar_.sequence({grammar_.symbol('.'), rule});
    if (places <= decimals_ && least == 0) rule = grammar_.optional(rule);
    if (is_free) free_[places] = rule;
    return rule;
  }

  Grammar& grammar_;
  int decimals_;
  std::array<Rule, max_whole_digits + bounded_decimals + 1> free_ = {};
};

/// The least number of units that a lower bound admits.
Units least_units(Bound bound, int decimals) {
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

Rule number(Grammar& grammar, const NumberRange& range) {
  if (!range.is_whole && !range.least && !range.most) return any_number(grammar);
  const int decimals = range.is_whole ? 0 : bounded_decimals;
  const Units limit = power_of_ten(max_whole_digits + decimals);
  const Units least = range.least ? least_units(*range.least, decimals) : -limit;
  const Units most =
      range.most ? -least_units({-range.most->value, range.most->is_exclusive}, decimals) : limit;

  Digits digits(grammar, decimals);
  const Rule negative = digits.between(std::max<Units>(-most, 1), -least);
  return grammar.choice({grammar.sequence({grammar.symbol('-'), negative}),
                         digits.between(std::max<Units>(least, 0), most)});
}

}  // namespace carat
