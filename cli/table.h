// Text in aligned columns, and numbers as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cleave::cli {

using Row = std::vector<std::string>;

// The first `left_columns` are aligned left, and the others right. An empty row is a blank line.
// Cells are made printable.
std::string table(std::vector<Row> rows, size_t left_columns = 1);

// "102.1 MB"
std::string bytes_text(uint64_t bytes);
// "25.5 M"
std::string count_text(double count);
// Three significant digits, and no exponent.
std::string milliseconds_text(double milliseconds);

}  // namespace cleave::cli
