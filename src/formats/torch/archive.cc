#include "formats/torch/archive.h"

#include <algorithm>

namespace cleave::torch_format {

Archive::Archive(Bytes file) : zip_(std::move(file)) {
  const std::vector<std::string>& names = zip_.names();
  if (names.empty()) return;
  const std::string folder = names.front().substr(0, names.front().find('/') + 1);
  if (std::ranges::all_of(names, [&](const std::string& name) { return name.starts_with(folder); }))
    top_folder_ = folder;
}

std::vector<std::string> Archive::names_under(const std::string& folder) const {
  const std::string prefix = top_folder_ + folder;
  std::vector<std::string> names;
  for (const std::string& name : zip_.names()) {
    if (name.starts_with(prefix)) names.push_back(name.substr(top_folder_.size()));
  }
  return names;
}

}  // namespace cleave::torch_format
