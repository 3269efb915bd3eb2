// OpenAI's Chat Completions and Completions protocols, translated to and from inference.h.
#pragma once

#include <exception>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "examples/carat/server/inference.h"

namespace carat::serve::openai {

// A bad body throws an HttpError that names the field.
InferenceRequest read_chat(std::string_view json, ServedModel& served,
                           const std::stop_token& disconnected);
InferenceRequest read_completion(std::string_view json, const ServedModel& served);

std::unique_ptr<ResponseWriter> make_writer(const InferenceRequest& request,
                                            const ServedModel& served);

std::string error_body(const std::exception& error);

}  // namespace carat::serve::openai
