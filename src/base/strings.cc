#include "base/strings.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace cleave {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({substituted, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view wrong, std::span<const std::string> names) {
  constexpr size_t kMostSuggestions = 3;
  std::vector<std::pair<size_t, std::string_view>> ranked;
  for (const std::string& name : names) {
    if (name.empty()) continue;
    const bool is_part = name.find(wrong) != std::string::npos;
    ranked.emplace_back(is_part ? 1 : edit_distance(wrong, name), name);
  }
  if (ranked.empty()) return "";
  std::ranges::sort(ranked);
  ranked.erase(std::unique(ranked.begin(), ranked.end()), ranked.end());
  ranked.resize(std::min(ranked.size(), kMostSuggestions));
  const auto quote = [](const auto& entry) { return '"' + std::string(entry.second) + '"'; };
  return "; did you mean " + join(ranked, " or ", quote) + "?";
}

}  // namespace cleave
