#include "engine/sampling/grammar/constraint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <utility>

#include "engine/sampling/grammar/schema.h"
#include "engine/text/tool_format.h"

namespace carat {
namespace {

using Mode = ToolUse::Mode;

constexpr std::size_t max_cached_tokens = 1 << 19;

/// Whether the whole answer is constrained, and not only the tool calls that it may have.
bool is_structured(const ChatOptions& options) {
  return options.schema || options.tool_use.mode == Mode::required;
}

void check_tool_use(const ChatOptions& options) {
  const ToolUse& use = options.tool_use;
  if (use.mode == Mode::required && options.tools.empty())
    throw Error("a tool call is required, but no tool is declared");
  if (!use.only.empty() && std::ranges::count(options.tools, use.only, &Tool::name) == 0)
    throw Error(fmt::format("the tool '{}' is chosen, but not declared", use.only));
}

/// The grammar of a whole answer:
///
///   structured:       [thought] (json | calls) end
///   otherwise:        {text | thought} [calls] end
class AnswerGrammar {
 public:
  AnswerGrammar(const ChatOptions& options, bool in_thought) : options_(options) {
    check_tool_use(options);
    const Rule body = is_structured(options)
                          ? grammar_.sequence({thought(in_thought), structured_answer()})
                          : grammar_.sequence({free_text(), grammar_.optional(calls())});
    answer_ = grammar_.sequence({body, grammar_.symbol(symbols::end)});
  }

  Matcher finish() && {
    grammar_.find_productive_rules();
    for (const auto& [rule, name] : schemas_) {
      if (!grammar_[rule].is_productive)
        throw Error(fmt::format("{}: no value can satisfy it", name));
    }
    return {std::move(grammar_), answer_};
  }

 private:
  Rule free_text() {
    return grammar_.repeat(
        grammar_.one_of(byte_range(0, 255).set(symbols::channel_begin).set(symbols::channel_end)));
  }

  /// Large models write an empty thought even when they are not to think.
  Rule thought(bool has_begun) {
    const Rule inside = options_.thinking ? grammar_.repeat(grammar_.one_of(byte_range(0, 255)))
                                          : grammar_.text(thought_label);
    const Rule rest = grammar_.sequence({inside, grammar_.symbol(symbols::channel_end)});
    return has_begun ? rest
                     : grammar_.optional(
                           grammar_.sequence({grammar_.symbol(symbols::channel_begin), rest}));
  }

  Rule structured_answer() {
    if (!options_.schema) return calls();
    ValueRules value_rules(grammar_, ValueRules::Syntax::json);
    const Rule json = add_schema(value_rules, Json::parse(*options_.schema, "the schema"),
                                 {"the schema", options_.strict_schema});
    return options_.tool_use.mode == Mode::required ? calls() : grammar_.choice({json, calls()});
  }

  Rule calls() {
    const ToolUse& use = options_.tool_use;
    if (use.mode == Mode::none || options_.tools.empty()) return grammar_.never();
    ValueRules value_rules(grammar_, ValueRules::Syntax::call);
    std::vector<Rule> tools;
    for (const Tool& tool : options_.tools) {
      if (!use.only.empty() && tool.name != use.only) continue;
      tools.push_back(grammar_.sequence({grammar_.text(tool.name), arguments(value_rules, tool)}));
    }
    const Rule call =
        grammar_.sequence({grammar_.symbol(symbols::call_begin), grammar_.text("call:"),
                           grammar_.choice(tools), grammar_.symbol(symbols::call_end)});
    return use.parallel ? grammar_.repeat(call, 1) : call;
  }

  Rule arguments(ValueRules& value_rules, const Tool& tool) {
    const Json schema = parameters_of(tool);
    if (schema.items.empty()) return value_rules.object({});
    const std::string name = fmt::format("the parameters of tool '{}'", tool.name);
    return add_schema(value_rules, schema, {name, tool.strict, true});
  }

  Rule add_schema(ValueRules& value_rules, const Json& schema, const SchemaOptions& options) {
    return schemas_.emplace_back(schema_rule(value_rules, schema, options), options.name).first;
  }

  const ChatOptions& options_;
  Grammar grammar_;
  Rule answer_;
  std::vector<std::pair<Rule, std::string>> schemas_;
};

}  // namespace

Constraint::Constraint(const ChatFormat& format, std::span<const Token> prompt,
                       const ChatOptions& options, int max_tokens)
    : trie_(format.vocabulary().trie()),
      markers_(format.markers()),
      special_symbols_{{markers_.quote, symbols::quote},
                       {markers_.call_begin, symbols::call_begin},
                       {markers_.call_end, symbols::call_end},
                       {markers_.channel_begin, symbols::channel_begin},
                       {markers_.channel_end, symbols::channel_end}},
      in_thought_(format.ends_in_thought(prompt)),
      // A thought that took all the tokens would leave none for the answer that was promised.
      thought_budget_(is_structured(options) && options.thinking ? max_tokens / 2
                                                                 : std::numeric_limits<int>::max()),
      matcher_(AnswerGrammar(options, in_thought_).finish()) {
  for (const Token token : format.vocabulary().end_tokens())
    special_symbols_.emplace_back(token, symbols::end);
}

std::span<const Token> Constraint::allowed() {
  if (must_end_thought()) return {&markers_.channel_end, 1};
  if (const auto known = allowed_.find(state_); known != allowed_.end()) return known->second;
  if (allowed_count_ > max_cached_tokens) {
    allowed_.clear();
    allowed_count_ = 0;
  }
  std::vector<Token> tokens = find_allowed();
  allowed_count_ += tokens.size();
  return allowed_[state_] = std::move(tokens);
}

/// Walks the trie, and skips the subtree under each byte that the grammar forbids.
std::vector<Token> Constraint::find_allowed() {
  std::vector<Token> tokens;
  for (const auto& [token, symbol] : special_symbols_) {
    if (matcher_.next_symbols(state_)[symbol]) tokens.push_back(token);
  }
  const std::span<const TokenTrie::Node> nodes = trie_.nodes();
  std::array<Matcher::State, TokenTrie::max_depth + 1> states = {state_};  // before each depth
  for (std::size_t at = 0; at < nodes.size();) {
    const TokenTrie::Node& node = nodes[at];
    if (!matcher_.next_symbols(states[node.depth])[node.byte]) {
      at = node.end;
      continue;
    }
    if (node.token >= 0) tokens.push_back(node.token);
    if (++at < node.end) states[node.depth + 1] = matcher_.step(states[node.depth], node.byte);
  }
  return tokens;
}

void Constraint::accept(Token token) {
  const std::optional<Matcher::State> next = after(token);
  if (!next) throw Error(fmt::format("token {} breaks the answer's constraint", token));
  state_ = *next;
  if (token == markers_.channel_begin || token == markers_.channel_end)
    in_thought_ = token == markers_.channel_begin;
  --thought_budget_;
}

bool Constraint::allows_any_text() {
  return !must_end_thought() && matcher_.takes_any_text(state_);
}

bool Constraint::allows_most_tokens() { return !must_end_thought() && after("any words"); }

std::optional<Matcher::State> Constraint::after(Token token) {
  if (must_end_thought() && token != markers_.channel_end) return {};
  if (const std::string_view bytes = trie_.bytes(token); !bytes.empty())
    return matcher_.takes_any_text(state_) ? state_ : after(bytes);
  for (const auto& [marker, symbol] : special_symbols_) {
    if (marker == token && matcher_.next_symbols(state_)[symbol])
      return matcher_.step(state_, symbol);
  }
  return {};
}

std::optional<Matcher::State> Constraint::after(std::string_view bytes) {
  Matcher::State state = state_;
  for (const unsigned char byte : bytes) {
    if (!matcher_.next_symbols(state)[byte]) return {};
    state = matcher_.step(state, byte);
  }
  return state;
}

}  // namespace carat
