#include "base/unique_names.h"

namespace cleave {

std::string UniqueNames::claim(std::string_view wanted, std::string_view fallback) {
  const std::string base(wanted.empty() ? fallback : wanted);
  std::string name = base;
  while (!next_suffix_.try_emplace(name, 1).second) name = base + "_" + std::to_string(next_suffix_[base]++);
  return name;
}

}  // namespace cleave
