#include "engine/sampling/grammar/answer_grammar.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <string>
#include <utility>

#include "engine/sampling/grammar/schema_compiler.h"
#include "engine/text/tool_format.h"

namespace carat {
namespace {

using Mode = ToolUse::Mode;

void check_tool_use(const ChatOptions& options) {
  const ToolUse& use = options.tool_use;
  if (use.mode == Mode::required && options.tools.empty())
    throw Error("a tool call is required, but no tool is declared");
  if (!use.only.empty() && std::ranges::count(options.tools, use.only, &Tool::name) == 0)
    throw Error(fmt::format("the tool '{}' is chosen, but not declared", use.only));
}

class AnswerCompiler {
 public:
  explicit AnswerCompiler(const ChatOptions& options) : options_(options) {}

  AnswerGrammar compile() && {
    const Rule end = grammar_.symbol(symbols::end);
    if (!is_structured(options_)) {
      const Rule answer = grammar_.sequence({free_text(), grammar_.optional(calls()), end});
      return finish(answer, answer);
    }
    const Rule answer = structured_answer();
    const Rule rest = rest_of_thought();
    const Rule thought = grammar_.sequence({grammar_.symbol(symbols::channel_begin), rest});
    return finish(grammar_.sequence({grammar_.optional(thought), answer, end}),
                  grammar_.sequence({rest, answer, end}));
  }

 private:
  AnswerGrammar finish(Rule answer, Rule answer_in_thought) {
    schemas_.finish();
    return {std::move(grammar_), answer, answer_in_thought};
  }

  Rule free_text() {
    return grammar_.repeat(
        grammar_.one_of(byte_range(0, 255).set(symbols::channel_begin).set(symbols::channel_end)));
  }

  /// Large models write an empty thought even when they are not to think.
  Rule rest_of_thought() {
    const Rule inside = options_.thinking ? grammar_.repeat(grammar_.one_of(byte_range(0, 255)))
                                          : grammar_.text(thought_label);
    return grammar_.sequence({inside, grammar_.symbol(symbols::channel_end)});
  }

  Rule structured_answer() {
    if (!options_.schema) return calls();
    ValueRules value_rules(grammar_, ValueRules::Syntax::json);
    const Rule json = schemas_.add(value_rules, Json::parse(*options_.schema, "the schema"),
                                   {"the schema", options_.strict_schema});
    return options_.tool_use.mode == Mode::required ? calls() : grammar_.choice({json, calls()});
  }

  Rule calls() {
    const ToolUse& use = options_.tool_use;
    if (use.mode == Mode::none || options_.tools.empty()) return grammar_.never();
    ValueRules value_rules(grammar_, ValueRules::Syntax::call);
    std::vector<Grammar::Entry> tools;
    for (const Tool& tool : options_.tools) {
      if (!use.only.empty() && tool.name != use.only) continue;
      tools.push_back({spelling_of("call:" + tool.name), arguments(value_rules, tool)});
    }
    const Rule call = grammar_.sequence({grammar_.symbol(symbols::call_begin),
                                         grammar_.one_entry(std::move(tools)),
                                         grammar_.symbol(symbols::call_end)});
    return use.parallel ? grammar_.repeat(call, 1) : call;
  }

  Rule arguments(ValueRules& value_rules, const Tool& tool) {
    const Json schema = parameters_of(tool);
    if (schema.items.empty()) return grammar_.text("{}");
    return schemas_.add(value_rules, schema,
                        {fmt::format("the parameters of tool '{}'", tool.name), tool.strict, true});
  }

  const ChatOptions& options_;
  Grammar grammar_;
  SchemaCompiler schemas_{grammar_};
};

/// Spells all that a grammar depends on.
std::string grammar_key(const ChatOptions& options) {
  const ToolUse& use = options.tool_use;
  std::string key =
      fmt::format("{:d}{:d}{:d}{:d}{}", options.thinking, options.strict_schema,
                  options.schema.has_value(), use.parallel, static_cast<int>(use.mode));
  const auto add = [&](std::string_view text) { key += fmt::format(" {} {}", text.size(), text); };
  add(use.only);
  add(options.schema.value_or(""));
  for (const Tool& tool : options.tools) {
    add(tool.name);
    add(tool.parameters);
    add(tool.strict ? "strict" : "lax");
  }
  return key;
}

/// Keeps the grammars that were used last.
class GrammarCache {
 public:
  std::shared_ptr<const AnswerGrammar> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->grammar;
  }

  void add(std::string key, std::shared_ptr<const AnswerGrammar> grammar) {
    std::list<Entry> evicted;  // freed once the lock is released
    const std::scoped_lock lock(mutex_);
    entries_.push_front({std::move(key), std::move(grammar)});
    auto entry = std::next(entries_.begin());
    for (std::size_t bytes = 0, count = 1; entry != entries_.end(); ++entry) {
      bytes += entry->key.size() + entry->grammar->grammar.size() * bytes_per_unit;
      if (bytes > max_older_bytes || ++count > max_entries) break;
    }
    evicted.splice(evicted.end(), entries_, entry, entries_.end());
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const AnswerGrammar> grammar;
  };

  static constexpr std::size_t max_entries = 16;
  static constexpr std::size_t max_older_bytes = 32 << 20;  // the newest is kept at any size
  static constexpr std::size_t bytes_per_unit = sizeof(Grammar::Definition) / 4;

  std::mutex mutex_;
  std::list<Entry> entries_;  ///< the newest first
};

}  // namespace

std::shared_ptr<const AnswerGrammar> AnswerGrammar::of(const ChatOptions& options) {
  static GrammarCache cache;
  check_tool_use(options);
  std::string key = grammar_key(options);
  if (auto known = cache.find(key)) return known;
  auto compiled = std::make_shared<const AnswerGrammar>(AnswerCompiler(options).compile());
  cache.add(std::move(key), compiled);
  return compiled;
}

bool is_structured(const ChatOptions& options) {
  return options.schema || options.tool_use.mode == Mode::required;
}

}  // namespace carat
