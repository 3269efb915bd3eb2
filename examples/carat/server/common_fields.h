// Readers for the parts of a request that several protocols share.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "examples/carat/server/protocols.h"

namespace carat::serve {

constexpr int max_logprobs = 20;

/// Begins a request with the server's defaults, and reads the fields that every protocol takes:
/// those for sampling, `stream` and `image_tokens`.
InferenceRequest begin_request(const RequestSource& source);

/// Checks the size of a chat whose messages have all been read, and that `messages` had any.
void check_messages(const RequestSource& source, const InferenceRequest& request,
                    const JsonField& messages);

/// Unknown fields are ignored, as clients send many. This refuses those that the server knows and
/// cannot honour, if they ask for anything, because to ignore them would answer another question.
void refuse_fields(const JsonField& object, std::initializer_list<const char*> keys,
                   std::string_view reason = "this field is not supported");

/// Reads a number of tokens, where a negative one means no limit.
void read_token_limit(const JsonField& field, std::optional<int>& limit);
std::vector<std::string> read_stops(const JsonField& field);
/// Reads a level of reasoning effort. Gemma 4 has no levels: it either thinks or does not.
bool is_thinking_effort(const JsonField& effort);
Role read_role(const JsonField& role);

/// Whether the content of a message is a list of parts. A tool's result may be any other JSON.
bool has_parts(const JsonField& content, Role role);
/// Reads content that has no parts.
std::string plain_content(const JsonField& content, Role role);
/// Adds a block of text to a message, as a paragraph of its own.
void append_paragraph(Message& message, std::string_view text);
/// Throws unless the message's role allows a part of this `type`, which is not text.
void check_may_attach(const Message& message, const JsonField& type);
/// Reads OpenAI's `detail` and our `image_tokens` from the object that describes an image.
int read_image_budget(const JsonField& image, int fallback);

/// Reads a function, whose JSON Schema is in the member `schema_key`. It is strict if it says so.
Tool read_function(const JsonField& function, const char* schema_key);
/// Reads the `tool_choice` and `parallel_tool_calls` of both of OpenAI's protocols, after the
/// tools.
void read_openai_tool_choice(const JsonField& body, ChatOptions& options);
/// Reads a format of the type `text`, `json_object` or `json_schema`. It is strict if it says so.
void read_format(const JsonField& format, ChatOptions& options);

/// Users' text stays text, unless the body has `parse_special`.
std::vector<Token> encode_as_asked(std::string_view text, const JsonField& body,
                                   const Tokenizer& tokenizer);
std::vector<Token> read_token_ids(const JsonField& ids, const Tokenizer& tokenizer);
/// Returns false if the tokens began with BOS already.
bool add_missing_bos(std::vector<Token>& tokens, const Tokenizer& tokenizer);

}  // namespace carat::serve
