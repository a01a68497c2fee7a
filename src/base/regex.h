// Regular expressions from the command line, in RE2's syntax.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace cleave {

// Tells whether any of the patterns occurs in a text. Throws UsageError for a malformed one.
std::function<bool(const std::string&)> any_pattern_occurs(const std::vector<std::string>& patterns);

// A pattern that matches this text, and can stand between single quotes in a shell.
std::string as_literal_pattern(std::string_view name);

}  // namespace cleave
