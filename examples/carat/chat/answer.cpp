// Streams one answer to the terminal, a file or a pipe.
#include <fmt/format.h>

#include "examples/carat/chat/chat.h"
#include "examples/carat/cli/terminal.h"
#include "examples/carat/cli/watch.h"

namespace carat::cli {
namespace {

/// A file or a pipe gets the model's exact bytes. A terminal gets control codes escaped.
std::string fit_for(std::FILE* stream, std::string_view text) {
  return is_terminal(stream) ? printable(text) : std::string(text);
}

/// Keeps the model's thinking apart from its answer. Thinking is dimmed where the terminal can do
/// that and labelled elsewhere, and it goes to stderr if stdout is not a terminal.
class DeltaPrinter {
 public:
  void print(const Delta& delta) {
    if (!delta.thought.empty()) {
      enter(Part::thought);
      write(thoughts_, dimmed(fit_for(thoughts_, delta.thought), thoughts_));
      line_is_open_ = !delta.thought.ends_with('\n');
    }
    if (!delta.text.empty()) {
      enter(Part::text);
      write(stdout, fit_for(stdout, delta.text));
      line_is_open_ = !delta.text.ends_with('\n');
    }
  }

  void finish() { enter(Part::none); }

 private:
  enum class Part { none, thought, text };

  void enter(Part next) {
    if (next == part_) return;
    if (line_is_open_) write(part_ == Part::thought ? thoughts_ : stdout, "\n");
    line_is_open_ = false;
    const bool labelled = !can_dim(thoughts_);
    if (part_ == Part::thought) write(thoughts_, labelled ? "[end of thought]\n\n" : "\n");
    if (next == Part::thought && labelled) write(thoughts_, "[thought]\n");
    part_ = next;
  }

  std::FILE* thoughts_ = is_terminal(stdout) ? stdout : stderr;
  Part part_ = Part::none;
  bool line_is_open_ = false;
};

std::string rate(int tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? fmt::format(" at {:.1f}/s", tokens / seconds) : "";
}

std::string summary(const Reply& reply) {
  const Statistics& counts = reply.statistics;
  const int computed = counts.prompt_tokens - counts.cached_tokens;
  std::string text = fmt::format("prompt {} tokens", computed);
  // A prefill that was interrupted has no meaningful rate.
  if (reply.finish != Finish::stopped || counts.generated_tokens > 0) {
    text += rate(computed, counts.prompt_seconds);
  }
  if (counts.cached_tokens > 0) text += fmt::format(" after {} cached", counts.cached_tokens);
  // The first token comes out of the prefill, so it does not count towards the decode rate.
  text += fmt::format(", answer {} tokens{}", counts.generated_tokens,
                      rate(counts.generated_tokens - 1, counts.generation_seconds));
  if (counts.drafted_tokens > 0)
    text +=
        fmt::format(", {} of {} drafted accepted", counts.accepted_tokens, counts.drafted_tokens);
  if (reply.finish == Finish::stopped) text += ", stopped";
  if (reply.finish == Finish::length) text += ", cut at the limit of -n";
  return fmt::format("[{}]", text);
}

}  // namespace

Finish print_answer(Chat& chat, const std::optional<Message>& message,
                    const std::stop_token& stop) {
  ProgressBar bar("Reading", ProgressBar::Unit::tokens);
  DeltaPrinter printer;
  const auto on_progress = [&](int done, int total) { bar.update(done, total); };
  const auto on_delta = [&](const Delta& delta) {
    bar.clear();
    exit_if_model_changed();
    printer.print(delta);
  };
  exit_if_model_changed();
  const auto expected_size = std::ssize(chat.history()) + (message ? 2 : 0);
  chat.options().continue_final_message = !message;
  const Control control = {.stop = stop, .on_progress = on_progress};
  const Reply reply =
      message ? chat.send(*message, on_delta, control) : chat.respond(on_delta, control);
  bar.clear();
  printer.finish();
  write(stderr, dimmed(summary(reply), stderr) + "\n");
  if (const auto dropped = expected_size - std::ssize(chat.history()); dropped > 0)
    notify(fmt::format("the oldest {} messages were dropped to make room", dropped));
  return reply.finish;
}

}  // namespace carat::cli
