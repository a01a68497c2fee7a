// Hands out names, none of them twice.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace cleave {

class UniqueNames {
 public:
  // `wanted` (or `fallback`, if that is empty), with a number after it if it is taken.
  std::string claim(std::string_view wanted, std::string_view fallback);
  bool is_taken(const std::string& name) const { return next_suffix_.contains(name); }

 private:
  std::unordered_map<std::string, int> next_suffix_;
};

}  // namespace cleave
