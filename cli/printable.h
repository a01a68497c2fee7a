// Keeps a model's names text: none can move the cursor, change the colours or start a line of its own.
#pragma once

#include <string>
#include <string_view>

namespace cleave::cli {

// With escapes, such as \n and \x1b, for control characters and for bytes that are not UTF-8.
std::string printable(std::string_view text);

// The same, but each line break stays and is followed by `indent` spaces, unless the next line has them already.
std::string printable_lines(std::string_view text, size_t indent = 2);

}  // namespace cleave::cli
