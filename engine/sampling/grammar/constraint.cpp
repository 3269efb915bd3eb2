#include "engine/sampling/grammar/constraint.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "engine/sampling/grammar/schema.h"
#include "engine/sampling/grammar/token_trie.h"
#include "engine/text/tool_format.h"

namespace carat {
namespace {

using Mode = ToolUse::Mode;

constexpr std::size_t max_remembered_tokens = 1 << 19;

/// Whether the answer must have a certain form, and not merely its calls if it has any.
bool has_set_form(const ChatOptions& options) {
  return options.schema || options.tool_use.mode == Mode::required;
}

void check_tool_use(const ChatOptions& options) {
  const ToolUse& use = options.tool_use;
  if (use.mode == Mode::required && options.tools.empty())
    throw Error("a tool call is required, but no tool is declared");
  if (!use.only.empty() && std::ranges::count(options.tools, use.only, &Tool::name) == 0)
    throw Error(fmt::format("the tool '{}' is chosen, but not declared", use.only));
}

///   with a set form:  [thought] (json | calls) end
///   otherwise:        {text | thought} [calls] end
class AnswerGrammar {
 public:
  AnswerGrammar(const ChatOptions& options, bool in_thought) : options_(options) {
    check_tool_use(options);
    const Rule body = has_set_form(options) ? g_.sequence({thought(in_thought), set_form()})
                                            : g_.sequence({free_text(), g_.optional(calls())});
    answer_ = g_.sequence({body, g_.symbol(symbols::end)});
  }

  Matcher finish() && {
    g_.settle();
    for (const auto& [rule, name] : schemas_) {
      if (!g_[rule].can_end) throw Error(fmt::format("{}: no value can satisfy it", name));
    }
    return {std::move(g_), answer_};
  }

 private:
  Rule free_text() {
    return g_.repeat(
        g_.one_of(byte_range(0, 255).set(symbols::channel_begin).set(symbols::channel_end)));
  }

  /// Large models write an empty thought even when they are not to think.
  Rule thought(bool has_begun) {
    const Rule inside =
        options_.thinking ? g_.repeat(g_.one_of(byte_range(0, 255))) : g_.text(thought_label);
    const Rule rest = g_.sequence({inside, g_.symbol(symbols::channel_end)});
    return has_begun ? rest : g_.optional(g_.sequence({g_.symbol(symbols::channel_begin), rest}));
  }

  Rule set_form() {
    if (!options_.schema) return calls();
    Notation notation(g_, Notation::Style::json);
    const Rule json =
        add_schema(notation, Json::parse(*options_.schema, "the schema"), {"the schema"});
    return options_.tool_use.mode == Mode::required ? calls() : g_.choice({json, calls()});
  }

  Rule calls() {
    const ToolUse& use = options_.tool_use;
    if (use.mode == Mode::none || options_.tools.empty()) return g_.never();
    Notation notation(g_, Notation::Style::call);
    std::vector<Rule> tools;
    for (const Tool& tool : options_.tools) {
      if (!use.only.empty() && tool.name != use.only) continue;
      tools.push_back(g_.sequence({g_.text(tool.name), arguments(notation, tool)}));
    }
    const Rule call = g_.sequence({g_.symbol(symbols::call_begin), g_.text("call:"),
                                   g_.choice(tools), g_.symbol(symbols::call_end)});
    return use.parallel ? g_.repeat(call, 1) : call;
  }

  Rule arguments(Notation& notation, const Tool& tool) {
    const Json schema = parameters_of(tool);
    if (schema.items.empty()) return notation.object({});
    const std::string name = fmt::format("the parameters of tool '{}'", tool.name);
    return add_schema(notation, schema, {name, tool.strict, true});
  }

  Rule add_schema(Notation& notation, const Json& schema, const SchemaOptions& options) {
    return schemas_.emplace_back(schema_rule(notation, schema, options), options.name).first;
  }

  const ChatOptions& options_;
  Grammar g_;
  Rule answer_;
  std::vector<std::pair<Rule, std::string>> schemas_;
};

}  // namespace

Constraint::Constraint(const ChatFormat& format, std::span<const Token> prompt,
                       const ChatOptions& options, int room)
    : trie_(format.trie()),
      markers_(format.markers()),
      in_thought_(format.ends_in_thought(prompt)),
      // A thought that took all the room would leave none for the answer that was promised.
      thought_room_(has_set_form(options) && options.thinking ? room / 2
                                                              : std::numeric_limits<int>::max()),
      matcher_(AnswerGrammar(options, in_thought_).finish()) {}

std::span<const Token> Constraint::allowed() {
  if (must_end_thought()) return {&markers_.channel_end, 1};
  if (const auto known = allowed_.find(state_); known != allowed_.end()) return known->second;
  if (allowed_count_ > max_remembered_tokens) {
    allowed_.clear();
    allowed_count_ = 0;
  }
  std::vector<Token> tokens;
  trie_.find_allowed(matcher_, state_, tokens);
  allowed_count_ += tokens.size();
  return allowed_[state_] = std::move(tokens);
}

void Constraint::accept(Token token) {
  const std::optional<Matcher::State> next = after(token);
  if (!next) throw Error(fmt::format("token {} breaks the answer's constraint", token));
  state_ = *next;
  if (token == markers_.channel_begin || token == markers_.channel_end)
    in_thought_ = token == markers_.channel_begin;
  --thought_room_;
}

bool Constraint::allows_any_text() {
  return !must_end_thought() && matcher_.takes_any_text(state_);
}

bool Constraint::is_roomy() { return !must_end_thought() && after("any words"); }

std::optional<Matcher::State> Constraint::after(Token token) {
  if (must_end_thought() && token != markers_.channel_end) return {};
  if (const std::string_view bytes = trie_.bytes(token); !bytes.empty())
    return matcher_.takes_any_text(state_) ? state_ : after(bytes);
  for (const auto& [marker, symbol] : trie_.markers()) {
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
