// The responses of OpenAI's Transcriptions: the texts of a recording's pieces, joined with spaces
// or as subtitles.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "examples/carat/cli/strings.h"
#include "examples/carat/server/protocols.h"

namespace carat::serve::transcriptions {
namespace {

/// Ends the text of a piece that reached the limit on tokens.
constexpr std::string_view cut_mark = " [...]";

/// The times of a subtitle, such as 01:02:03,456.
std::string cue_time(double seconds, char point) {
  const long ms = std::lround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60,
                     point, ms % 1000);
}

std::string escape_for_vtt(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  }
  return escaped;
}

class TranscriptWriter : public ResponseWriter {
 public:
  TranscriptWriter(const JsonField& body, std::span<const Audio> pieces)
      : format_(read_response_format(body)), language_(body["language"].string_or("unknown")) {
    std::size_t samples = 0;
    for (const Audio& piece : pieces) {
      samples += piece.samples().size();
      times_.push_back(static_cast<double>(samples) / Audio::sample_rate);
    }
  }

  std::string body(std::span<const Reply> replies, const Statistics& usage) override {
    std::vector<Segment> segments;
    for (std::size_t piece = 0; piece < replies.size(); ++piece) {
      std::string added = append(replies[piece].message.text);
      added += end_piece(replies[piece]);
      if (added.empty()) continue;
      segments.push_back({times_[piece], times_[piece + 1], std::string(cli::trim(added))});
    }
    if (format_ == Format::text) return text_ + "\n";
    if (format_ == Format::srt || format_ == Format::vtt) return subtitles(segments);
    return serialize(format_ == Format::json ? result_json(usage) : verbose_json(segments, usage));
  }

  std::string body_type() const override {
    if (format_ == Format::json || format_ == Format::verbose_json) return "application/json";
    return format_ == Format::vtt ? "text/vtt; charset=utf-8" : "text/plain; charset=utf-8";
  }

  std::string begin_choice(int /*index*/) override { return ""; }
  std::string delta(const Delta& delta) override { return delta_event(append(delta.text)); }
  std::string end_choice(const Reply& reply) override { return delta_event(end_piece(reply)); }

  std::string end_stream(const Statistics& usage) override {
    JsonValue json = {{"type", "transcript.text.done"}};
    json.update(result_json(usage));
    return server_sent_event(serialize(json)) + server_sent_event("[DONE]");
  }

  std::string fail_stream(const std::exception& error) override {
    return server_sent_event(openai::error_body(error));
  }

 private:
  struct Segment {
    double start;
    double end;
    std::string text;
  };

  /// Adds to the transcript, and returns what it added. Any run of white space between words
  /// becomes one space, so that a stream need take nothing back and a blank line cannot end a
  /// subtitle.
  std::string append(std::string_view text) {
    const std::size_t before = text_.size();
    for (const char c : text) {
      if (cli::is_one_of(c, " \t\n\v\f\r")) {
        owes_space_ = true;
        continue;
      }
      if (std::exchange(owes_space_, false) && !text_.empty()) text_ += ' ';
      text_ += c;
    }
    return text_.substr(before);
  }

  std::string end_piece(const Reply& reply) {
    const bool is_cut = reply.finish == Finish::length || reply.finish == Finish::context;
    is_truncated_ = is_truncated_ || is_cut;
    std::string added = is_cut ? append(cut_mark) : "";
    owes_space_ = true;
    return added;
  }

  JsonValue result_json(const Statistics& usage) const {
    JsonValue json = {{"text", text_},
                      {"usage",
                       {{"type", "tokens"},
                        {"input_tokens", usage.prompt_tokens},
                        {"output_tokens", usage.generated_tokens},
                        {"total_tokens", usage.prompt_tokens + usage.generated_tokens}}}};
    if (is_truncated_) json["truncated"] = true;
    return json;
  }

  JsonValue verbose_json(std::span<const Segment> segments, const Statistics& usage) const {
    JsonValue list = JsonValue::array();
    for (const auto& [start, end, text] : segments)
      list.push_back({{"id", list.size()}, {"start", start}, {"end", end}, {"text", text}});
    JsonValue json = result_json(usage);
    json.update(
        {{"task", "transcribe"},
         {"language", language_},
         {"duration", times_.back()},
         {"segments", std::move(list)},
         {"usage", {{"type", "duration"}, {"seconds", std::lround(std::ceil(times_.back()))}}}});
    return json;
  }

  std::string subtitles(std::span<const Segment> segments) const {
    const bool is_vtt = format_ == Format::vtt;
    const char point = is_vtt ? '.' : ',';
    std::string file = is_vtt ? "WEBVTT\n\n" : "";
    int number = 0;
    for (const auto& [start, end, text] : segments) {
      file += fmt::format("{}\n{} --> {}\n{}\n\n", ++number, cue_time(start, point),
                          cue_time(end, point), is_vtt ? escape_for_vtt(text) : text);
    }
    return file;
  }

  static std::string delta_event(const std::string& text) {
    if (text.empty()) return "";
    return server_sent_event(serialize({{"type", "transcript.text.delta"}, {"delta", text}}));
  }

  Format format_;
  std::string language_;
  std::vector<double> times_ = {0};  ///< where each piece starts, and where the last one ends
  std::string text_;
  bool owes_space_ = false;
  bool is_truncated_ = false;
};

}  // namespace

std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request) {
  return std::make_unique<TranscriptWriter>(source.body, request.pieces);
}

}  // namespace carat::serve::transcriptions
