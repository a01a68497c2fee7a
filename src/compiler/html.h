// The parts of a report page. It is one file that needs no network and runs no script.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cleave::html {

// For text and for attribute values. Names from a model need not be valid UTF-8, which browsers put up with.
std::string escaped(std::string_view text);

// A table cell, as markup.
struct Cell {
  std::string markup;
};
using Row = std::vector<Cell>;

Cell text(std::string_view plain);
Cell name(std::string_view plain);
Cell number(std::string_view plain);
// A number over a bar whose length is `share`, from 0 to 1.
Cell bar(std::string_view plain, double share, bool is_result);

class Page {
 public:
  explicit Page(std::string_view title);

  void add_heading(std::string_view plain);
  void add_paragraph(std::string_view plain);
  // Large figures, each with its label.
  void add_figures(const std::vector<std::pair<std::string, std::string>>& figures);
  void add_table(const std::vector<std::string_view>& headings, const std::vector<Row>& rows);
  void add_markup(std::string_view markup) { markup_ += markup; }

  void write(const std::string& path) const;

 private:
  std::string markup_;
};

std::string megabytes(uint64_t bytes);

}  // namespace cleave::html
