#include "base/regex.h"

#include <algorithm>
#include <regex>

#include "base/error.h"

namespace cleave {

std::function<bool(const std::string&)> any_pattern_occurs(const std::vector<std::string>& patterns) {
  std::vector<std::regex> compiled;
  for (const std::string& pattern : patterns) {
    try {
      compiled.emplace_back(pattern);
    } catch (const std::regex_error& error) {
      fail_usage("\"{}\" is not a regular expression: {}", pattern, error.what());
    }
  }
  return [compiled](const std::string& text) {
    // std::regex recurses for each character, so a very long name would overflow the stack.
    constexpr size_t kLongestText = 2048;
    const std::string start = text.substr(0, kLongestText);
    return std::ranges::any_of(compiled, [&](const std::regex& regex) { return std::regex_search(start, regex); });
  };
}

std::string as_literal_pattern(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter == '\'' ? '.' : letter;
  }
  return pattern;
}

}  // namespace cleave
