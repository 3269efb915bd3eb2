// The requests of OpenAI's Transcriptions. Each piece of the recording becomes a chat of its own.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "examples/carat/cli/strings.h"
#include "examples/carat/server/common_fields.h"
#include "examples/carat/server/form.h"

namespace carat::serve::transcriptions {
namespace {

/// Several times what 30 seconds of fast speech take. It ends an answer that repeats itself.
constexpr int default_piece_tokens = 1024;

/// A form has only text. What spells a number or a truth value becomes one, except in free text.
JsonValue form_value(const FormPart& part) {
  constexpr std::size_t longest_number = 32;
  const bool is_free_text = part.name == "prompt" || part.name.starts_with("keywords");
  if (is_free_text || part.content.size() > longest_number) return part.content;
  JsonValue value = JsonValue::parse(cli::lower_case(part.content), nullptr, false);
  if (value.is_number() || value.is_boolean()) return value;
  return part.content;
}

/// Clients name an item of a list `NAME[]` and a member of an object `NAME[KEY]`. They leave a
/// field empty where they have no value.
void add_form_field(const FormPart& part, JsonValue& fields) {
  if (part.content.empty()) return;
  const std::string& name = part.name;
  const std::size_t open = name.ends_with(']') ? name.find('[') : std::string::npos;
  JsonValue& field = fields[name.substr(0, open)];
  if (open == std::string::npos) {
    field = form_value(part);
  } else if (const std::string key = name.substr(open + 1, name.size() - open - 2); key.empty()) {
    if (!field.is_array()) field = JsonValue::array();
    field.push_back(form_value(part));
  } else {
    if (!field.is_object()) field = JsonValue::object();
    field[key] = form_value(part);
  }
}

/// A list of one item may come without its brackets.
std::vector<JsonField> form_list(const JsonField& field) {
  return field.is_string() ? std::vector{field} : field.items();
}

/// Returns a paragraph of the prompt with the field's text, or nothing if the field is absent.
std::string hint_from(std::string_view label, const JsonField& field) {
  std::vector<std::string> items;
  for (const JsonField& item : form_list(field)) items.push_back(item.string());
  return items.empty() ? "" : fmt::format("{}: {}\n\n", label, fmt::join(items, ", "));
}

std::string instruction_for(const JsonField& body) {
  return hint_from("Context, which is not part of the speech", body["prompt"]) +
         hint_from("Words that may occur", body["keywords"]) +
         hint_from("Language of the speech", body["language"] | body["languages"]) +
         "Transcribe the following speech segment in its original language. Write only the "
         "transcription, on one line.";
}

}  // namespace

RequestSource take_form(ServedModel& served, HttpExchange& exchange) {
  const std::string body = std::move(exchange.body);
  JsonValue fields = JsonValue::object();
  std::optional<std::string> file;
  std::size_t text_bytes = 0;
  for (const FormPart& part : parse_form(exchange.header("content-type"), body)) {
    if (part.is_file && part.name == "file") {
      if (file) throw HttpError(400, "file: expected only one", "file");
      file = part.content;
    } else {
      check_text_size(text_bytes += part.name.size() + part.content.size());
      add_form_field(part, fields);
    }
  }
  return {JsonField::parse(serialize(fields)), text_bytes, served, exchange.disconnected,
          std::move(file)};
}

Format read_response_format(const JsonField& body) {
  if (!body["response_format"]) return Format::json;
  return body["response_format"].one_of<Format>({{"json", Format::json},
                                                 {"verbose_json", Format::verbose_json},
                                                 {"text", Format::text},
                                                 {"srt", Format::srt},
                                                 {"vtt", Format::vtt}});
}

InferenceRequest read_request(const RequestSource& source) {
  const JsonField& body = source.body;
  refuse_fields(body, {"include"});
  refuse_fields(body, {"known_speaker_names", "known_speaker_references"},
                "the server does not tell speakers apart");
  for (const JsonField& unit : form_list(body["timestamp_granularities"])) {
    if (unit.string() != "segment") unit.refuse("'segment': the model gives no times of words");
  }

  InferenceRequest request = begin_request(source);
  const Format format = read_response_format(body);
  if (request.is_streamed && format != Format::json && format != Format::text)
    body["response_format"].refuse("'json' or 'text' in a stream");
  ChatOptions& options = request.options;
  options.thinking = false;
  options.max_tokens = options.max_tokens.value_or(default_piece_tokens);
  if (!body["temperature"]) options.sampling.temperature = 0;
  request.messages = {{.text = instruction_for(body)}};

  if (!source.file) body["file"].refuse("an uploaded recording, as `curl -F file=@clip.wav` sends");
  request.pieces = request.media->read_audio_file(body["file"], *source.file).pieces();
  return request;
}

}  // namespace carat::serve::transcriptions
