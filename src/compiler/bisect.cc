#include "compiler/bisect.h"

#include <optional>
#include <set>

namespace cleave {
namespace {

// Each probe compiles and runs a model, so a long untestable stretch is not searched to its end.
constexpr int kMostDetours = 8;

// The middle of the longest stretch between the bounds that has no untestable point.
std::optional<int64_t> middle_of_widest_gap(const Bisected& range, const std::set<int64_t>& untestable) {
  std::set<int64_t> ends(untestable.upper_bound(range.last_good), untestable.lower_bound(range.first_bad));
  ends.insert(range.first_bad);
  std::optional<int64_t> middle;
  int64_t widest = 1;
  int64_t start = range.last_good;
  for (const int64_t end : ends) {
    if (end - start > widest) {
      widest = end - start;
      middle = start + widest / 2;
    }
    start = end;
  }
  return middle;
}

}  // namespace

Bisected bisect(int64_t good, int64_t bad, const std::function<Probe(int64_t)>& probe) {
  Bisected range{good, bad};
  std::set<int64_t> untestable;
  int detours = 0;
  while (!range.is_exact()) {
    // It is usually the shortest prefixes that cannot be tried, so the search goes on above the untestable points.
    const auto above = untestable.lower_bound(range.first_bad);
    const int64_t low = above == untestable.begin() ? range.last_good : std::max(range.last_good, *std::prev(above));
    std::optional<int64_t> point = low + (range.first_bad - low) / 2;
    if (point == low) point = ++detours <= kMostDetours ? middle_of_widest_gap(range, untestable) : std::nullopt;
    if (!point) break;

    const Probe found = probe(*point);
    if (found == Probe::kGood) range.last_good = *point;
    if (found == Probe::kBad) range.first_bad = *point;
    if (found == Probe::kUntestable) untestable.insert(*point);
  }
  return range;
}

}  // namespace cleave
