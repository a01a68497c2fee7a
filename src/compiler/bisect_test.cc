#include "compiler/bisect.h"

#include <gtest/gtest.h>

namespace cleave {
namespace {

// Points from `first_bad` on are bad, and those in [from, to) cannot be tried.
Bisected search(int64_t first_bad, int64_t from, int64_t to, int& probes) {
  return bisect(-1, 1000, [&](int64_t point) {
    ++probes;
    if (point >= from && point < to) return Probe::kUntestable;
    return point >= first_bad ? Probe::kBad : Probe::kGood;
  });
}

TEST(Bisect, FindsEachPointInTenProbes) {
  for (int64_t first_bad = 0; first_bad <= 1000; ++first_bad) {
    int probes = 0;
    const Bisected found = search(first_bad, 0, 0, probes);
    EXPECT_EQ(found.first_bad, first_bad);
    EXPECT_TRUE(found.is_exact());
    EXPECT_LE(probes, 10);
  }
}

TEST(Bisect, LooksOnBothSidesOfUntestablePoints) {
  for (const int64_t first_bad : {100, 900}) {
    int probes = 0;
    const Bisected found = search(first_bad, 400, 600, probes);
    EXPECT_EQ(found.first_bad, first_bad);
    EXPECT_TRUE(found.is_exact());
  }
}

TEST(Bisect, DoesNotTakeAnUntestablePointForAGoodOne) {
  int probes = 0;
  const Bisected found = search(100, 0, 600, probes);
  EXPECT_EQ(found.first_bad, 600);
  EXPECT_EQ(found.last_good, -1);
  EXPECT_LE(probes, 20);
}

}  // namespace
}  // namespace cleave
