// Tools as Gemma 4 reads them. Values are like JSON, but keys are bare and sorted, and a string is
// its raw text between two quote markers:
//
//   <|tool>declaration:tide{description:<|"|>Tide height.<|"|>,parameters:{...}}<tool|>
//   <|tool_call>call:tide{days:1,port:<|"|>Brest<|"|>}<tool_call|>
//   <|tool_response>response:tide{value:<|"|>4.2 m<|"|>}<tool_response|>
#pragma once

#include <span>
#include <string_view>

#include "carat/tools.h"
#include "engine/text/chat_format.h"
#include "engine/text/json.h"

namespace carat {

/// Returns the tool's schema, which is an object. Throws an error that names the tool.
Json parameters_of(const Tool& tool);

/// Throws if there are too many tools, or if a name is invalid or repeated.
void write_declarations(PromptWriter& out, std::span<const Tool> tools);
void write_call(PromptWriter& out, const ToolCall& call);
void write_result(PromptWriter& out, std::string_view tool, std::string_view result);

}  // namespace carat
