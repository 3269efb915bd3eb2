// Helpers for reports. Each report is built as JSON, and its Markdown tables are drawn from that.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace carat::cli {

using Report = nlohmann::ordered_json;

template <typename T>
Report or_null(const std::optional<T>& value) {
  return value ? Report(*value) : Report();
}

/// The JSON is pure ASCII, so that it cannot hold a terminal's control characters.
std::string json_text(const Report& report);

/// Writes an array of objects as CSV, with a column for each member that is a number, a string, a
/// boolean or null.
std::string csv_text(const Report& rows);

/// The median, the spread (the range as a share of the median) and the samples.
Report summarise(std::vector<double> samples);

/// Formats a summary as its median and spread, such as "12.3 (4%)".
std::string summary_cell(const Report& summary);
std::string ratio_cell(const Report& ratio);
std::string mebibytes_cell(const Report& bytes);

using TableRow = std::vector<std::string>;

/// The first row is the head. The first `text_columns` are aligned to the left.
std::string markdown_table(std::vector<TableRow> rows, std::size_t text_columns = 1);

}  // namespace carat::cli
