#include "examples/carat/cli/progress.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

constexpr std::chrono::milliseconds redraw_interval(250);
constexpr int bar_width = 16;  // leaves the longest line within 80 columns

std::string format_duration(double seconds) {
  const long whole = std::lround(std::ceil(seconds));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

/// Line wrap is off meanwhile, or a narrow terminal would scroll at every redraw.
void replace_line(const std::string& text) {
  std::fprintf(stderr, "\r\x1b[K\x1b[?7l%s\x1b[?7h", text.c_str());
}

}  // namespace

ProgressBar::ProgressBar(std::string label, Unit unit)
    : label_(std::move(label)), unit_(unit), enabled_(is_smart_terminal(stderr)) {}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  const Sample now{Clock::now(), done};
  if (!first_ || done < first_->done) first_ = now;
  if (!enabled_ || done >= total || now.time - drawn_ < redraw_interval) return;

  const std::string filled(bar_width * done / total, '#');
  replace_line(fmt::format("{} [{:.<{}}] {}% of {}{}", label_, filled, bar_width,
                           100 * done / total, amount(total), pace(now, total)));
  drawn_ = now.time;
  visible_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) replace_line("");
}

std::string ProgressBar::amount(std::uint64_t count) const {
  return unit_ == Unit::bytes ? format_size(count) : fmt::format("{} tokens", count);
}

std::string ProgressBar::pace(Sample now, std::uint64_t total) const {
  const Sample first = first_.value_or(now);
  if (now.done == first.done) return "";
  const std::chrono::duration<double> elapsed = now.time - first.time;
  const double rate = static_cast<double>(now.done - first.done) / elapsed.count();
  return fmt::format(", {}/s, {} left", amount(std::llround(rate)),
                     format_duration(static_cast<double>(total - now.done) / rate));
}

}  // namespace carat::cli
