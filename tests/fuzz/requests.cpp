// The code that reads what a client or the model writes. The input's first byte chooses the part,
// and each part says what it makes of the rest.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>
#include <utility>
#include <vector>

#include "engine/sampling/grammar/constraint.h"
#include "engine/text/json.h"
#include "engine/text/reply_builder.h"
#include "examples/carat/server/protocols.h"
#include "tests/engine/sampling/grammar_walk.h"
#include "tests/engine/text/formats.h"
#include "tests/fuzz/fuzz.h"

namespace carat::fuzz {
namespace {

const ChatFormat& chat_format() {
  static const test::Formats formats;
  return formats.format;
}

/// Removes and returns the first byte, or 0 if there is none.
int take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  return static_cast<unsigned char>(std::exchange(input, input.substr(1)).front());
}

bool is_utf8(std::string_view text) {
  while (!first_character(text).empty()) text.remove_prefix(first_character(text).size());
  return text.empty();
}

bool is_json_object(std::string_view text) {
  try {
    return Json::parse(text, "the input").is(Json::Kind::object);
  } catch (const Error&) {
    return false;
  }
}

Token token_of(Symbol symbol) {
  const ChatMarkers& markers = chat_format().markers();
  const Token special[] = {markers.quote, markers.call_begin, markers.call_end,
                           markers.channel_begin, markers.channel_end};
  return symbol < symbols::quote ? test::first_byte_token + symbol
                                 : special[symbol - symbols::quote];
}

/// Walks the grammar to its end, symbol by symbol, and parses the answer.
void check_walk(const ChatOptions& options, std::mt19937& random) {
  // An answer this short cannot be nested deeper than Json reads.
  const auto walk = test::random_walk(*AnswerGrammar::of(options), random, 2 * Json::max_depth);
  if (!walk) return;
  ReplyParser parser(chat_format(), {.with_calls = !options.schema});
  for (const Symbol symbol : *walk) parser.push(token_of(symbol));
  parser.finish();
  const Message& message = parser.message();
  require(message.calls.size() == (options.schema ? 0 : 1), "a call is parsed as one");
  const std::string& json = options.schema ? message.text : message.calls.front().arguments;
  require(is_json_object(options.schema ? "{\"answer\":" + json + "}" : json), "an answer is JSON");
}

/// Takes the first steps token by token, as the sampler does.
void check_tokens(const ChatOptions& options, std::mt19937& random) {
  Constraint constraint(chat_format(), {}, options, 1000);
  for (int step = 0; step < 16; ++step) {
    const std::span<const Token> allowed = constraint.allowed();
    require(!allowed.empty(), "some token is always allowed");
    const Token token = allowed[random() % allowed.size()];
    constraint.accept(token);
    if (chat_format().vocabulary().is_end(token)) return;
  }
}

/// A byte of flags, which also seeds the walks, and then a schema.
void fuzz_schema(std::string_view input) {
  const int flags = take_byte(input);
  const bool is_strict = flags & 1;
  ChatOptions options;
  if (flags & 2) {
    options.tools = {{"f", "", std::string(input), is_strict}};
    options.tool_use = {ToolUse::Mode::required, "", false};
  } else {
    options.schema = input;
    options.strict_schema = is_strict;
  }
  try {
    chat_format().prompt(std::vector<Message>(1), options);
    AnswerGrammar::of(options);
  } catch (const Error&) {
    return require(is_strict || !is_json_object(input), "a lax schema is not refused");
  }
  std::mt19937 random(flags);
  check_walk(options, random);
  check_tokens(options, random);
}

/// A byte of flags, and then tokens: 0 to 4 are markers, 5 takes the next two bytes for any token,
/// and any other byte is itself.
void fuzz_reply(std::string_view input) {
  const int flags = take_byte(input);
  ChatOptions options = {.thinking = (flags & 1) != 0, .stream_calls = (flags & 2) != 0};
  if (flags & 4) options.tools = {{"f"}, {"fg"}};
  if (flags & 8) options.stop = {"ab", "é\n"};
  std::vector<Message> history(1);
  if (flags & 16) {
    history.push_back({.role = Role::assistant, .calls = {{"f", "{}"}}});
    history.push_back({.role = Role::tool, .text = "1"});
  }
  ReplyBuilder builder(chat_format(), chat_format().prompt(history, options), options);

  Message joined;
  const auto on_delta = [&](const Delta& delta) {
    require(is_utf8(delta.text) && is_utf8(delta.thought), "a delta is valid UTF-8");
    joined.text += delta.text;
    joined.thought += delta.thought;
    joined.calls.insert(joined.calls.end(), delta.calls.begin(), delta.calls.end());
  };
  for (bool goes_on = true; goes_on && !input.empty();) {
    const int byte = take_byte(input);
    Token token = token_of(byte < 5 ? symbols::quote + byte : byte);
    if (byte == 5) {
      const int high = take_byte(input);
      token = (high * 256 + take_byte(input)) % chat_format().vocabulary().size();
    }
    goes_on = builder.push({token}, on_delta);
  }
  const Message message = std::move(builder).finish({}, on_delta).message;
  require(joined.text == message.text && joined.thought == message.thought &&
              joined.calls == message.calls,
          "the deltas join to give the message");
}

/// The demonstration model, in a server that reads an image's base64 and then has no encoder.
/// It does decode audio, since a transcription has no response without any.
serve::ServedModel& served_model() {
  const auto refuse_images = [](cli::MediaKind kind, const std::stop_token&) {
    if (kind == cli::MediaKind::image) throw Error("there is no mmproj");
  };
  static const Model model = Model::load(CARAT_SOURCE_DIR "/examples/demo/carat-demo.gguf",
                                         {.device = Device::cpu, .context = 64, .threads = 1});
  static serve::ServedModel served = {
      model, Scheduler(model), "demo", {}, 4, {Image::default_budget, refuse_images}};
  return served;
}

/// Unlike `is_json_object`, this has no limit on depth: a response repeats parts of its request.
bool is_json(std::string_view text) { return serve::JsonValue::accept(text); }

/// Writes an answer with a thought, a text and a call, and checks that all of it is JSON.
void check_writer(serve::ResponseWriter& writer, const serve::InferenceRequest& request) {
  const Reply reply = {.message = {Role::assistant, "a", "b", {{"n.f", "{}"}}}, .statistics = {}};
  if (!request.is_streamed) return require(is_json(writer.body({&reply, 1}, {})), "a body is JSON");
  const CallDelta piece = {0, "n.f", "{}"};
  std::string events = writer.begin_choice(0);
  events += writer.keep_alive();
  if (request.is_chat()) events += writer.delta({.thought = "b"});  // a raw completion has none
  events += writer.delta({.text = "a"});
  events += writer.delta({.calls = reply.message.calls, .call_deltas = {&piece, 1}});
  events += writer.end_choice(reply);
  events += writer.end_stream({});
  std::istringstream lines(events);
  for (std::string line; std::getline(lines, line);) {
    require(line.empty() || line.starts_with("event: ") || line == ": keep-alive" ||
                line == "data: [DONE]" || (line.starts_with("data: ") && is_json(line.substr(6))),
            "a stream is made of events");
  }
}

void check_refusal(const Error& error) {
  require(serve::status_of(error) / 100 == 4, "a bad request is the client's fault");
  require(is_json(serve::openai::error_body(error)) && is_json(serve::anthropic::error_body(error)),
          "an error is JSON");
}

/// A byte that chooses the protocol, and then the body of a request.
void fuzz_body(std::string_view input) {
  using namespace serve;
  constexpr std::array protocols = {std::pair(&openai::read_chat, &openai::make_writer),
                                    std::pair(&openai::read_completion, &openai::make_writer),
                                    std::pair(&responses::read_request, &responses::make_writer),
                                    std::pair(&anthropic::read_request, &anthropic::make_writer)};
  const auto [read, make_writer] = protocols[take_byte(input) % protocols.size()];
  try {
    const RequestSource source = {
        JsonField::parse(std::string(input)), input.size(), served_model(), {}};
    const InferenceRequest request = read(source);
    if (request.is_chat()) apply_template(source.served, request);
    check_writer(*make_writer(source, request), request);
  } catch (const Error& error) {
    check_refusal(error);
  }
}

/// A line with the Content-Type, and then the form of a transcription.
void fuzz_form(std::string_view input) {
  using namespace serve;
  const std::size_t line_end = std::min(input.find('\n'), input.size());
  HttpExchange exchange;
  exchange.headers["content-type"] = input.substr(0, line_end);
  exchange.body = input.substr(std::min(line_end + 1, input.size()));
  try {
    const RequestSource source = transcriptions::take_form(served_model(), exchange);
    const InferenceRequest request = transcriptions::read_request(source);
    require(!request.pieces.empty(), "a recording has pieces");
    const auto writer = transcriptions::make_writer(source, request);
    if (writer->body_type() == "application/json") check_writer(*writer, request);
  } catch (const Error& error) {
    check_refusal(error);
  }
}

// A new part goes last, so that the inputs of a corpus keep their meaning.
constexpr void (*parts[])(std::string_view) = {fuzz_schema, fuzz_reply, fuzz_body, fuzz_form};

}  // namespace
}  // namespace carat::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace carat::fuzz;
  std::string_view input(reinterpret_cast<const char*>(data), size);
  const int part = take_byte(input);
  parts[part % std::size(parts)](input);
  return 0;
}
