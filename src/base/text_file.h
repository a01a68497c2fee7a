// Text as editors save it.
#pragma once

#include <string_view>

namespace cleave {

inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

// Whether the text starts as a JSON object does.
inline bool starts_with_brace(std::string_view text) {
  text = without_byte_order_mark(text);
  const size_t start = text.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && text[start] == '{';
}

}  // namespace cleave
