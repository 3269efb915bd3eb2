// The one request model that every protocol is translated to, and the one loop that answers it. A
// protocol fills in an InferenceRequest and supplies a ResponseWriter; `run_inference` does the
// rest.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "carat/scheduler.h"
#include "examples/carat/server/http.h"
#include "examples/carat/server/media.h"
#include "examples/carat/server/monitoring.h"

namespace carat::serve {

/// What all requests share. Any number of threads may use it at once.
struct ServedModel {
  Model model;
  Scheduler scheduler;
  std::string name;
  ChatOptions defaults;  ///< for what a request leaves out
  int max_choices;       ///< the most answers that one request may ask for
  SharedMediaState media;
  Latencies latencies = {};
};

/// The prompt of a raw completion, which gets no chat template.
struct RawPrompt {
  std::vector<Token> tokens;
  bool has_added_bos = false;  ///< the first token is the server's and not the client's
};

struct InferenceRequest {
  bool is_chat() const { return prompts.empty(); }

  /// A chat has messages, and a raw completion has prompts.
  std::vector<Message> messages = {};
  std::vector<RawPrompt> prompts = {};
  /// A transcription is a chat with one answer for each of these, which ends the last message.
  std::vector<Audio> pieces = {};
  /// A raw completion uses only the fields that CompletionOptions has too.
  ChatOptions options = {};
  bool echoes_prompt = false;  ///< with its log probabilities, if the options ask for those
  int choices = 1;             ///< how many answers each prompt gets
  bool is_streamed = false;
  std::unique_ptr<MediaReader> media = {};  ///< counts its files as held until the response ends
};

/// Writes the response to one request in a protocol's format. In `usage`, the counts are summed
/// over the choices, with each prompt counted once, and the times are the longest of any choice.
/// The pieces of a transcription count as choices, and their times are summed.
class ResponseWriter {
 public:
  virtual ~ResponseWriter() = default;

  /// Returns the body of a response that is not streamed.
  virtual std::string body(std::span<const Reply> replies, const Statistics& usage) = 0;
  virtual std::string body_type() const { return "application/json"; }

  // These return server-sent events, or an empty string. One choice ends before the next begins.
  virtual std::string begin_choice(int index) = 0;
  /// A tool call always comes in both forms: piece by piece, and then whole.
  virtual std::string delta(const Delta& delta) = 0;
  virtual std::string end_choice(const Reply& reply) = 0;
  virtual std::string end_stream(const Statistics& usage) = 0;
  virtual std::string fail_stream(const std::exception& error) = 0;
  /// What a stream says when it has been silent for a while. By default that is a comment.
  virtual std::string keep_alive() { return ": keep-alive\n\n"; }
};

using MakeWriter = std::function<std::unique_ptr<ResponseWriter>(const InferenceRequest&)>;

/// Submits all choices to the scheduler, and sets the exchange's content or its stream. It calls
/// `make_writer` once the scheduler has accepted them.
void run_inference(ServedModel& served, InferenceRequest request, const MakeWriter& make_writer,
                   HttpExchange& exchange);

/// Returns the tokens that the chat template makes of a chat.
std::vector<Token> apply_template(const ServedModel& served, const InferenceRequest& request);

/// The HTTP status for an error of the server or the library.
int status_of(const std::exception& error);

/// Throws a 413 if a body has too many bytes that are not images or audio.
void check_text_size(std::size_t bytes);

/// Frames one line of data as a server-sent event, which may have a name.
std::string server_sent_event(std::string_view data, std::string_view name = {});

/// Returns a new id for a response or a part of one.
std::string random_id(std::string_view prefix);

}  // namespace carat::serve
