// The names of the commands' files, and small things to do with them. Each throws Error with the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace cleave {

// In any case of letters. `extension` is in lower case, with its dot.
bool has_extension(std::string_view path, std::string_view extension);

// Hidden files belong to git or to a download's bookkeeping.
bool is_hidden(const std::filesystem::path& path);
// Absolute, too.
std::filesystem::path without_final_slash(const std::filesystem::path& path);

// The model's path with this ending in place of its extension. For a folder, a path beside it.
std::string beside_model(const std::string& model, std::string_view ending);

void write_text(const std::string& path, std::string_view contents);
// The copy is writable, even if the original is not.
void copy_contents(const std::string& from, const std::string& to);

}  // namespace cleave
