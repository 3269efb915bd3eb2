#include "examples/carat/bench/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <utility>

#include "examples/carat/cli/median.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {

std::string json_text(const Report& report) {
  constexpr bool ascii_only = true;
  return report.dump(2, ' ', ascii_only, Report::error_handler_t::replace) + "\n";
}

std::string csv_text(const Report& rows) {
  std::vector<std::string> columns;
  for (const auto& member : rows.front().items()) {
    if (member.value().is_primitive()) columns.push_back(member.key());
  }
  std::ostringstream text;
  text << fmt::format("{}\n", fmt::join(columns, ","));
  for (const Report& row : rows) {
    for (const std::string& column : columns) {
      const Report& cell = row.at(column);
      if (cell.is_string()) text << std::quoted(printable_line(cell.get<std::string>()), '"', '"');
      if (cell.is_number() || cell.is_boolean()) text << cell;
      text << (column == columns.back() ? '\n' : ',');
    }
  }
  return text.str();
}

Report summarise(std::vector<double> samples) {
  const double middle = median(samples);
  const auto [least, most] = std::ranges::minmax(samples);
  return {{"median", middle}, {"spread", (most - least) / middle}, {"samples", std::move(samples)}};
}

std::string summary_cell(const Report& summary) {
  const double median = summary.at("median");
  const int decimals = median < 1 ? 3 : median < 10 ? 2 : median < 1000 ? 1 : 0;
  std::string text = fmt::format("{:.{}f}", median, decimals);
  if (summary.at("samples").size() == 1) return text;
  return fmt::format("{} ({:.0f}%)", text, 100 * summary.at("spread").get<double>());
}

std::string ratio_cell(const Report& ratio) {
  return ratio.is_null() ? "" : fmt::format("{:.2f}", ratio.get<double>());
}

std::string mebibytes_cell(const Report& bytes) {
  return bytes.is_null() ? "" : fmt::format("{:.0f}", bytes.get<double>() / (1 << 20));
}

std::string markdown_table(std::vector<TableRow> rows, std::size_t text_columns) {
  std::vector<std::size_t> widths(rows.front().size(), 3);
  for (TableRow& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      row[i] = printable_line(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  TableRow& rule = *rows.emplace(rows.begin() + 1);
  for (std::size_t i = 0; i < widths.size(); ++i)
    rule.push_back(std::string(widths[i] - 1, '-') + (i < text_columns ? '-' : ':'));

  std::string table;
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      table += i < text_columns ? fmt::format("| {:<{}} ", row[i], widths[i])
                                : fmt::format("| {:>{}} ", row[i], widths[i]);
    }
    table += "|\n";
  }
  return table;
}

}  // namespace carat::cli
