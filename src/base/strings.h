// Text for messages.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace cleave {

template <class Range, class Describe>
std::string join(const Range& items, std::string_view separator, Describe describe) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    text += describe(item);
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) -> const auto& { return item; });
}

// "; did you mean "a" or "b"?" with the names nearest to a wrong one, or nothing if there are no names.
std::string suggest(std::string_view wrong, std::span<const std::string> names);

}  // namespace cleave
