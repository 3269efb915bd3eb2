// The protocols that the server speaks. Each is a thin translation to and from inference.h, with
// one file for its requests and one for its responses. A reader throws an HttpError that names the
// field at fault. A writer gets the body too, for the fields that only shape the response.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "examples/carat/server/inference.h"
#include "examples/carat/server/json.h"

namespace carat::serve {

/// The body of a request, and what is needed to read it.
struct RequestSource {
  JsonField body;
  std::size_t body_bytes;
  ServedModel& served;
  std::stop_token disconnected;
  std::optional<std::string> file = {};  ///< the upload of a form, whose other fields are in `body`
};

/// OpenAI's Chat Completions and Completions.
namespace openai {

InferenceRequest read_chat(const RequestSource& source);
InferenceRequest read_completion(const RequestSource& source);
std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request);

// The Responses API has these in common with Chat Completions.
std::string error_body(const std::exception& error);
JsonValue logprobs_json(std::span<const Logprobs> entries);

}  // namespace openai

/// OpenAI's Responses, without the state that OpenAI keeps between requests.
namespace responses {

InferenceRequest read_request(const RequestSource& source);
std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request);

/// The name by which the model knows a function, which may be in a namespace.
std::string qualified_name(const std::string& space, const std::string& name);

}  // namespace responses

/// OpenAI's Transcriptions, whose request is a form.
namespace transcriptions {

enum class Format { json, verbose_json, text, srt, vtt };

/// Takes the form out of the exchange's body.
RequestSource take_form(ServedModel& served, HttpExchange& exchange);
Format read_response_format(const JsonField& body);
InferenceRequest read_request(const RequestSource& source);
std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request);

}  // namespace transcriptions

/// Anthropic's Messages.
namespace anthropic {

InferenceRequest read_request(const RequestSource& source);
/// Reads a request whose tokens are only counted, and which therefore needs no `max_tokens`.
InferenceRequest read_prompt(const RequestSource& source);
std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request);

std::string error_body(const std::exception& error);

}  // namespace anthropic

}  // namespace carat::serve
