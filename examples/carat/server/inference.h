// The one request model that every protocol is translated to. A protocol reads a body into an
// InferenceRequest and supplies a ResponseWriter; `run_inference` does the rest.
#pragma once

#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "carat/scheduler.h"
#include "examples/carat/server/http.h"
#include "examples/carat/server/images.h"

namespace carat::serve {

/// What all requests share. Any number of threads may use it at once.
struct ServedModel {
  Model model;
  Scheduler scheduler;
  std::string name;
  ChatOptions defaults;  ///< for what a request leaves out
  int max_choices;       ///< the most answers that one request may ask for
  SharedImageState images;
};

struct InferenceRequest {
  bool is_chat() const { return prompts.empty(); }

  /// A chat has messages. A raw completion has prompts, which get no chat template.
  std::vector<Message> messages = {};
  std::vector<std::vector<Token>> prompts = {};
  /// A raw completion uses only the fields that CompletionOptions has too.
  ChatOptions options = {};
  int choices = 1;  ///< how many answers each prompt gets
  bool is_streamed = false;
  bool streams_usage = false;
  std::unique_ptr<ImageReader> images = {};  ///< counts the images as held until the response ends
};

/// Token counts, summed over the choices. Each prompt is counted once.
struct Usage {
  int prompt = 0;
  int cached = 0;
  int completion = 0;
  int drafted = 0;
  int accepted = 0;
};

/// Writes the response to one request in a protocol's format.
class ResponseWriter {
 public:
  virtual ~ResponseWriter() = default;

  /// Returns the body of a response that is not streamed.
  virtual std::string body(std::span<const Reply> replies, const Usage& usage) = 0;

  // These return server-sent events, or an empty string. One choice ends before the next begins.
  virtual std::string begin_choice(int index) = 0;
  virtual std::string delta(const Delta& delta) = 0;
  virtual std::string end_choice(const Reply& reply) = 0;
  virtual std::string end_stream(const Usage& usage) = 0;
  virtual std::string fail_stream(const std::exception& error) = 0;
};

/// Submits all choices to the scheduler, and sets the exchange's content or its stream.
void run_inference(const ServedModel& served, InferenceRequest request,
                   std::unique_ptr<ResponseWriter> writer, HttpExchange& exchange);

/// The HTTP status for an error of the server or the library.
int status_of(const std::exception& error);

/// Throws a 413 if a body has too many bytes that are not images.
void check_text_size(std::size_t bytes);

}  // namespace carat::serve
