// A grammar over bytes and a few special tokens. It is context-free, with counters for lengths and
// with lists whose members may come in any order. matcher.h has the automaton that follows it.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <limits>
#include <string_view>
#include <vector>

namespace carat {

/// A terminal symbol: a byte, or one of the special tokens that are numbered after the bytes.
using Symbol = int;

namespace symbols {
enum : Symbol { quote = 256, call_begin, call_end, channel_begin, channel_end, end, count };
}

using SymbolSet = std::bitset<symbols::count>;
using Spelling = std::vector<Symbol>;

SymbolSet byte_range(int first, int last);
SymbolSet bytes_in(std::string_view list);
Spelling spelling_of(std::string_view bytes);

/// The index of a rule in its Grammar.
using Rule = int;

/// No rule may be left-recursive.
class Grammar {
 public:
  static constexpr int unbounded = std::numeric_limits<int>::max();
  /// Stands for the character of an edge that takes none.
  static constexpr Rule epsilon = -1;
  /// The index of a list's members that have no entry of their own.
  static constexpr int other_member = -1;

  enum class Form {
    set,       ///< one symbol of `set`
    sequence,  ///< all of `parts`
    choice,    ///< one of `parts`
    repeat,    ///< its one part, `min` to `max` times
    state,     ///< a state of a finite automaton; see `state`
    list,      ///< the List with the index `min`
    guard,     ///< its one part, if the list around it can take a member from `min` up to `max`
    member,    ///< its one part, after which the list around it has the member `min`
  };

  struct Definition {
    Form form;
    std::vector<Rule> parts = {};
    SymbolSet set = {};
    int min = 0;
    int max = 0;
    int needs = 0;               ///< how many of the parts must be productive for it to be
    bool is_productive = false;  ///< whether any text matches it
  };

  /// A fixed beginning, such as a key, and the rule for what follows it.
  struct Entry {
    Spelling spelling;
    Rule rest;
    bool is_required = false;  ///< in a list
  };

  struct ListOptions {
    Rule other;  ///< a member without an entry, which may recur
    Rule before_first;
    Rule separator;
    Rule after_last;
    int min = 0;  ///< members, of which all the `other` ones count as one, since they may be equal
    int max = unbounded;
    bool keeps_required_order = false;  ///< and writes them before any `other` member
  };

  struct List {
    ListOptions options;
    std::vector<Rule> rests = {};    ///< of the entries, which are numbered in sorted order
    std::vector<int> required = {};  ///< their numbers, in the order in which they were given
    std::vector<bool> is_required = {};
    Rule first = 0;    ///< any member, with what comes before the first
    Rule further = 0;  ///< any member, after a separator
  };

  Rule one_of(const SymbolSet& set);
  Rule symbol(Symbol symbol);
  Rule text(std::string_view bytes);
  Rule sequence(std::vector<Rule> parts);
  Rule choice(std::vector<Rule> options);
  Rule repeat(Rule part, int min = 0, int max = unbounded);
  Rule optional(Rule part) { return repeat(part, 0, 1); }
  Rule empty() { return sequence({}); }
  Rule never() { return choice({}); }

  /// Matches one of the entries. They form a trie, so those that begin alike are a single parse.
  Rule one_entry(std::vector<Entry> entries);

  /// Matches the entries in any order, each at most once.
  Rule list(const std::vector<Entry>& entries, const ListOptions& options);

  /// Adds a state of a finite automaton, whose text may be `max_length` characters long in all.
  /// `distance` is the fewest characters that lead from here to acceptance.
  Rule state(int distance, int max_length);
  void add_edge(Rule from, Rule character, Rule to);

  /// Gives a choice one more option. This is how a rule becomes recursive.
  void extend(Rule choice, Rule option);

  /// Marks the rules that some text matches. A Matcher enters no other, so it is never stuck.
  void find_productive_rules();

  const Definition& operator[](Rule rule) const { return rules_[rule]; }
  const List& list_of(const Definition& rule) const { return lists_[rule.min]; }

  /// The number of rules and of their parts, weighted roughly by their memory.
  std::size_t size() const { return 4 * rules_.size() + num_parts_; }

 private:
  Rule add(Definition definition);
  Rule trie(const std::vector<Entry>& sorted, bool is_guarded);

  std::vector<Definition> rules_;
  std::vector<List> lists_;
  std::size_t num_parts_ = 0;
  std::array<Rule, symbols::count> symbol_rules_ = {};  ///< one more than each symbol's own rule
};

}  // namespace carat
