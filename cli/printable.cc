#include "printable.h"

#include <fmt/format.h>

#include <algorithm>

namespace cleave::cli {

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  // Quotation marks and backslashes are harmless, so they lose their escapes again.
  std::string result;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    result += quoted[i];
  }
  return result;
}

std::string printable_lines(std::string_view text, size_t indent) {
  const std::string margin(indent, ' ');
  std::string result;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    const std::string_view line = text.substr(start, end - start);
    if (start > 0) result += line.empty() || line.starts_with(margin) ? "\n" : "\n" + margin;
    result += printable(line);
  }
  return result;
}

}  // namespace cleave::cli
