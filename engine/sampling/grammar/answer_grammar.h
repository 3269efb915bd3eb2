// The grammar of a whole answer, with its thought, its JSON and its tool calls.
#pragma once

#include <memory>

#include "carat/chat.h"
#include "engine/sampling/grammar/grammar.h"

namespace carat {

/// It never changes, so any number of answers may follow it at once.
///
///   structured:       [thought] (json | calls) end
///   otherwise:        {text | thought} [calls] end
struct AnswerGrammar {
  /// Returns the grammar for the options' schema and tools, and throws if one is bad or cannot be
  /// enforced. The latest grammars are kept, for further choices and for the next turn. Any other
  /// is compiled on the calling thread, without holding up other threads.
  static std::shared_ptr<const AnswerGrammar> of(const ChatOptions& options);

  Grammar grammar;
  Rule answer = 0;
  Rule answer_in_thought = 0;  ///< for a prompt that ends inside a thought
};

/// Whether the whole answer is constrained, and not only the tool calls that it may have.
bool is_structured(const ChatOptions& options);

}  // namespace carat
