#include "table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "printable.h"

namespace cleave::cli {
namespace {

// In UTF-8, only the first byte of a letter lies outside 10xxxxxx.
size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

std::string scaled(double value, std::string_view unit) {
  constexpr std::array kPrefixes{"k", "M", "G", "T", "P"};
  if (value < 1000) return unit.empty() ? fmt::format("{:.0f}", value) : fmt::format("{:.0f} {}", value, unit);
  size_t prefix = 0;
  value /= 1000;
  for (; value >= 1000 && prefix + 1 < kPrefixes.size(); ++prefix) value /= 1000;
  return fmt::format("{:.1f} {}{}", value, kPrefixes[prefix], unit);
}

}  // namespace

std::string table(std::vector<Row> rows, size_t left_columns) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    std::ranges::transform(row, row.begin(), printable);
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += (i == 0 ? "" : "  ") + (i < left_columns ? row[i] + padding : padding + row[i]);
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string bytes_text(uint64_t bytes) { return scaled(static_cast<double>(bytes), "B"); }

std::string count_text(double count) { return scaled(count, ""); }

std::string milliseconds_text(double milliseconds) {
  const auto decimals = std::ranges::count_if(std::array{100, 10, 1}, [&](int limit) { return milliseconds < limit; });
  return fmt::format("{:.{}f} ms", milliseconds, decimals);
}

}  // namespace cleave::cli
