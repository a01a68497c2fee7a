#include "base/regex.h"

#include <absl/strings/str_replace.h>
#include <re2/re2.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace cleave {

std::function<bool(const std::string&)> any_pattern_occurs(const std::vector<std::string>& patterns) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_encoding(RE2::Options::EncodingLatin1);  // Byte by byte, since a node's name need not be UTF-8.
  std::vector<std::shared_ptr<const RE2>> compiled;
  for (const std::string& pattern : patterns) {
    const RE2& regex = *compiled.emplace_back(std::make_shared<RE2>(pattern, options));
    if (!regex.ok()) fail_usage("\"{}\" is not a regular expression in RE2's syntax: {}", pattern, regex.error());
  }
  return [compiled](const std::string& text) {
    return std::ranges::any_of(compiled, [&](const auto& regex) { return RE2::PartialMatch(text, *regex); });
  };
}

std::string as_literal_pattern(std::string_view name) {
  // Slashes need no escape, and node names are full of them.
  return absl::StrReplaceAll(RE2::QuoteMeta({name.data(), name.size()}), {{"\\/", "/"}, {"\\'", "\\x27"}});
}

}  // namespace cleave
