// The roofline chart: speed against arithmetic intensity, on logarithmic axes, under the ceilings.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "examples/carat/bench/kernels/results.h"

namespace carat::cli::kernel_bench {
namespace {

constexpr int chart_height = 440;
// Under each chart is a key, with a line for each numbered dot.
constexpr int key_columns = 2;
constexpr int key_line_height = 16;
constexpr int panel_width = 1000;
constexpr std::array<std::string_view, kind_names.size()> kind_colours = {
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#8c6d00"};

struct Point {
  double intensity;  ///< operations for each byte
  double speed;      ///< GFLOP/s
  std::string_view colour;
  bool is_baseline;
  std::string title;
  double roof_speed = 0;  ///< of the roof that bounds it; 0 for a baseline
};

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : std::string(1, c);
  return escaped;
}

std::vector<Point> points_of(const IsaResults& isa_results) {
  const Processor& processor = isa_results.processor;
  std::vector<Point> points;
  for (const CaseResult& result : isa_results.results) {
    if (!result.passed()) continue;
    const Case& c = result.what;
    const std::string_view colour = kind_colours[static_cast<int>(c.kind)];
    const auto add = [&](std::string_view type, double bytes, double seconds, bool is_baseline) {
      points.push_back(
          {c.flops() / bytes, c.flops() / seconds / 1e9, colour, is_baseline,
           fmt::format("{}, {}, rows: {}, {:.1f} µs", c.label(), type, c.rows, seconds * 1e6)});
    };
    add(gguf::type_info(c.type).name, c.bytes(), result.seconds, false);
    points.back().roof_speed = c.flops() / result.least_seconds / 1e9;
    points.back().title += fmt::format(", {:.0f}% of the {} roof",
                                       100 * result.least_seconds / result.seconds, result.bound);
    if (result.baseline_seconds) {
      add(processor.baseline_name, 1.0 * processor.baseline_weight_bytes * c.outputs * c.inputs,
          *result.baseline_seconds, true);
    }
  }
  return points;
}

/// A logarithmic axis from 10^low to 10^high, drawn between the coordinates `from` and `to`.
struct Axis {
  double from;
  double to;
  int low = 99;
  int high = -99;

  void cover(double value) {
    low = std::min(low, static_cast<int>(std::floor(std::log10(value))));
    high = std::max(high, static_cast<int>(std::floor(std::log10(value))) + 1);
  }
  double operator()(double value) const {
    return from + (to - from) * (std::log10(value) - low) / (high - low);
  }
};

class Panel {
 public:
  explicit Panel(const IsaResults& isa_results)
      : processor_(isa_results.processor),
        read_(processor_.ceilings.read / 1e9),
        points_(points_of(isa_results)) {
    for (const auto& [name, peak] : arithmetic_ceilings(processor_)) {
      x_.cover(4 * peak / 1e9 / read_);
      y_.cover(peak / 1e9);
    }
    x_.cover(1);
    for (const Point& point : points_) {
      x_.cover(point.intensity);
      y_.cover(point.speed);
    }
    y_.cover(read_ * std::pow(10, x_.low));
  }

  int height() const { return chart_height + key_rows() * key_line_height + 16; }

  std::string draw() && {
    text(x_.from, 26, processor_.description, R"(font-size="15" font-weight="bold")");
    draw_axes();
    draw_roofs();
    for (int index = 0; index < std::ssize(points_); ++index) draw_point(index);
    draw_legend();
    return std::move(svg_);
  }

 private:
  int key_rows() const {
    return (static_cast<int>(points_.size()) + key_columns - 1) / key_columns;
  }

  /// Draws a dot with its number, a line up to its roof, and its line of the key.
  void draw_point(int index) {
    const Point& point = points_[index];
    const double x = x_(point.intensity);
    const double y = y_(point.speed);
    if (point.roof_speed > 0) line(x, y, x, y_(point.roof_speed), point.colour);
    dot(x, y, point.colour, point.is_baseline, point.title);

    // Dots often coincide, so a number moves right until it has room.
    const std::string number = std::to_string(index + 1);
    double number_x = x + 6;
    const auto collides = [&](const std::pair<double, double>& other) {
      return std::abs(other.first - number_x) < 16 && std::abs(other.second - y) < 9;
    };
    while (std::ranges::any_of(numbers_, collides)) number_x += 4;
    numbers_.emplace_back(number_x, y);
    const std::string fill = fmt::format(R"(fill="{}")", point.colour);
    text(number_x, y + 3, number, fill + R"( font-size="9")");

    const int column = index / key_rows();
    text(20 + 1.0 * column * panel_width / key_columns,
         chart_height + (index % key_rows() + 1) * key_line_height,
         fmt::format("{}: {}", number, point.title), fill + R"( font-size="11")");
  }

  void draw_axes() {
    const auto label = [](double value) { return fmt::format("{:.10g}", value); };
    for (int power = x_.low; power <= x_.high; ++power) {
      const double value = std::pow(10, power);
      line(x_(value), y_.from, x_(value), y_.to, "#ddd");
      text(x_(value), y_.from + 17, label(value), R"(text-anchor="middle")");
    }
    for (int power = y_.low; power <= y_.high; ++power) {
      const double value = std::pow(10, power);
      line(x_.from, y_(value), x_.to, y_(value), "#ddd");
      text(x_.from - 6, y_(value) + 4, label(value), R"(text-anchor="end")");
    }
    text((x_.from + x_.to) / 2, y_.from + 38, "operations for each byte read",
         R"(text-anchor="middle")");
    text(-(y_.from + y_.to) / 2, 18, "GFLOP/s",
         R"*(text-anchor="middle" transform="rotate(-90)")*");
  }

  void draw_roofs() {
    auto ceilings = arithmetic_ceilings(processor_);
    std::ranges::sort(ceilings, {}, [](const auto& ceiling) { return ceiling.second; });
    double label_y = chart_height;
    for (const auto& [name, peak] : ceilings) {
      const double speed = peak / 1e9;
      line(std::max(x_.from, x_(speed / read_)), y_(speed), x_.to, y_(speed), "#333");
      label_y = std::min(label_y - 14, y_(speed) + 4);  // keeps clear of the label below
      text(x_.to + 6, label_y, fmt::format("{} {:.0f}", name, speed));
    }
    const double top = ceilings.back().second / 1e9;
    const double start = y_(read_ * std::pow(10, x_.low));
    line(x_.from, start, x_(top / read_), y_(top), "#333");
    text(x_.from + 8, y_.to + 16, fmt::format("slope: read {:.1f} GB/s", read_));
  }

  void draw_legend() {
    double y = y_.from - 116;
    const auto entry = [&](std::string_view name, std::string_view colour, bool is_baseline) {
      dot(x_.to + 14, y, colour, is_baseline, "");
      text(x_.to + 24, y + 4, name);
      y += 20;
    };
    for (std::size_t i = 0; i < kind_names.size(); ++i)
      entry(kind_names[i], kind_colours[i], false);
    if (!processor_.baseline_name.empty()) entry(processor_.baseline_name, kind_colours[0], true);
  }

  void line(double x1, double y1, double x2, double y2, std::string_view colour) {
    svg_ += fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"{}\"/>\n", x1, y1, x2,
                        y2, colour);
  }

  void text(double x, double y, std::string_view words, std::string_view attributes = "") {
    svg_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes,
                        xml_text(words));
  }

  void dot(double x, double y, std::string_view colour, bool hollow, std::string_view title) {
    svg_ += fmt::format(
        "<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\" stroke=\"{}\" fill=\"{}\" "
        "fill-opacity=\"0.6\">"
        "<title>{}</title></circle>\n",
        x, y, colour, hollow ? "white" : colour, xml_text(title));
  }

  const Processor& processor_;
  double read_;  ///< GB/s
  std::vector<Point> points_;
  Axis x_{90, panel_width - 130};
  Axis y_{chart_height - 55, 45};
  std::vector<std::pair<double, double>> numbers_;  ///< where the dots' numbers stand
  std::string svg_;
};

}  // namespace

std::string roofline_chart(std::span<const IsaResults> all_results) {
  std::string panels;
  int height = 0;
  for (const IsaResults& results : all_results) {
    Panel panel(results);
    const int top = std::exchange(height, height + panel.height());
    panels +=
        fmt::format("<g transform=\"translate(0 {})\">\n{}</g>\n", top, std::move(panel).draw());
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" "
      "viewBox=\"0 0 {0} {1}\" font-family=\"sans-serif\" font-size=\"12\">\n"
      "<rect width=\"{0}\" height=\"{1}\" fill=\"white\"/>\n{2}</svg>\n",
      panel_width, height, panels);
}

}  // namespace carat::cli::kernel_bench
