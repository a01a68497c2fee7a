#include "compiler/files.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/bytes.h"
#include "base/output.h"

namespace cleave {

namespace fs = std::filesystem;

bool has_extension(std::string_view path, std::string_view extension) {
  if (path.size() < extension.size()) return false;
  const auto is_same = [](unsigned char letter, char wanted) { return std::tolower(letter) == wanted; };
  return std::ranges::equal(path.substr(path.size() - extension.size()), extension, is_same);
}

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

fs::path without_final_slash(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

std::string beside_model(const std::string& model, std::string_view ending) {
  std::error_code unreadable;
  if (fs::is_directory(model, unreadable)) return fs::canonical(model).string().append(ending);
  return fs::path(model).replace_extension(ending).string();
}

void write_text(const std::string& path, std::string_view contents) {
  FileWriter file(path);
  file.write(contents);
  file.finish();
}

void copy_contents(const std::string& from, const std::string& to) { write_text(to, map_file(from).text()); }

}  // namespace cleave
