// Binary search for the point at which a sequence of changes goes wrong.
#pragma once

#include <cstdint>
#include <functional>

namespace cleave {

enum class Probe : uint8_t {
  kGood,
  kBad,
  // It could not be tried, which shows nothing either way.
  kUntestable,
};

struct Bisected {
  int64_t last_good;
  int64_t first_bad;

  // Otherwise the points between them were untestable, and any of them may be the first bad one.
  bool is_exact() const { return first_bad == last_good + 1; }
};

// Probes only points strictly between `good` and `bad`, and each at most once.
Bisected bisect(int64_t good, int64_t bad, const std::function<Probe(int64_t)>& probe);

}  // namespace cleave
