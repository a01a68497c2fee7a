#include "compiler/html.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "compiler/files.h"

namespace cleave::html {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884; --source: #8885; --result: #2a9d8f77; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; }
table { border-collapse: collapse; width: 100%; }
th { text-align: left; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid var(--line); vertical-align: top; }
code { font-size: .9em; overflow-wrap: anywhere; }
.number, .bar { font-variant-numeric: tabular-nums; white-space: nowrap; }
.bar { width: 30%; }
.bar div { padding: 0 .3rem; }
.figures { display: flex; flex-wrap: wrap; gap: .8rem; }
.figures div { flex: 1; padding: .6rem 1rem; border: 1px solid var(--line); border-radius: .4rem; }
.figures b { display: block; font-size: 1.25rem; white-space: nowrap; }
svg { width: 100%; font: 13px system-ui, sans-serif; fill: currentColor; }
</style>
)";

// Names from a model need not be valid UTF-8, and the page must be.
std::string with_bad_bytes_replaced(std::string_view text) {
  const std::string quoted = nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return nlohmann::json::parse(quoted).get<std::string>();
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : with_bad_bytes_replaced(text)) {
    const bool is_special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    result += is_special ? format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return result;
}

Cell text(std::string_view plain) { return {format("<td>{}</td>", escaped(plain))}; }
Cell name(std::string_view plain) { return {format("<td><code>{}</code></td>", escaped(plain))}; }
Cell number(std::string_view plain) { return {format(R"(<td class="number">{}</td>)", escaped(plain))}; }

Cell bar(std::string_view plain, double share, bool is_result) {
  return {format(
      R"html(<td class="bar"><div style="background: linear-gradient(90deg, var(--{}) {:.1f}%, #0000 0)">{}</div></td>)html",
      is_result ? "result" : "source", share > 0 ? 100 * std::min(share, 1.0) : 0, escaped(plain))};
}

Page::Page(std::string_view title) : markup_(format("{0}<title>{1}</title>\n<h1>{1}</h1>\n", kHead, escaped(title))) {}

void Page::add_heading(std::string_view plain) { markup_ += format("<h2>{}</h2>\n", escaped(plain)); }
void Page::add_paragraph(std::string_view plain) { markup_ += format("<p>{}</p>\n", escaped(plain)); }

void Page::add_figures(const std::vector<std::pair<std::string, std::string>>& figures) {
  markup_ += R"(<div class="figures">)";
  for (const auto& [label, figure] : figures)
    markup_ += format("<div>{}<b>{}</b></div>", escaped(label), escaped(figure));
  markup_ += "</div>\n";
}

void Page::add_table(const std::vector<std::string_view>& headings, const std::vector<Row>& rows) {
  if (rows.empty()) return add_paragraph("None.");
  markup_ += "<table>\n<tr>";
  for (const std::string_view heading : headings) markup_ += format("<th>{}</th>", escaped(heading));
  for (const Row& row : rows) {
    markup_ += "</tr>\n<tr>";
    for (const Cell& cell : row) markup_ += cell.markup;
  }
  markup_ += "</tr>\n</table>\n";
}

void Page::write(const std::string& path) const { write_text(path, markup_ + "</html>\n"); }

std::string megabytes(uint64_t bytes) {
  return format("{:.{}f} MB", static_cast<double>(bytes) / 1e6, bytes < 1'000'000 ? 3 : 1);
}

}  // namespace cleave::html
