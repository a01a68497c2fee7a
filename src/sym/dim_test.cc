#include "sym/dim.h"

#include <gtest/gtest.h>

#include <random>

namespace cleave {
namespace {

const Dim h = Dim::symbol("h");
const Dim w = Dim::symbol("w");

TEST(Dim, EqualExpressionsHaveOneForm) {
  EXPECT_TRUE((h + 1) * (h - 1) == h * h - 1);
  EXPECT_TRUE(h * w * 2 == (w + w) * h);
  EXPECT_TRUE(floor_div(4 * h + 3, 2) == 2 * h + 1);
  EXPECT_TRUE(floor_div(floor_div(h + 1, 2) + 1, 2) == floor_div(h + 3, 4));
  EXPECT_TRUE(floor_div((h + 2) * w * 6, 3 * w) == 2 * h + 4);
  EXPECT_TRUE(broadcast(h, broadcast(w, h)) == broadcast(w, h));
  EXPECT_EQ(format_as(2 * h * w - h + 3), "2*h*w-h+3");
}

TEST(Dim, AnEstimateSurvivesSizesThatDoNotBroadcast) {
  EXPECT_TRUE(broadcast(h * h, w).substitute([](Dim) { return 8; }) == 64);
}

TEST(Dim, ProvesOnlyWhatAlwaysHolds) {
  EXPECT_FALSE(Dim::unknown() == Dim::unknown());
  EXPECT_FALSE(2 * floor_div(h, 2) == h);
  EXPECT_FALSE(broadcast(h, w) == h);
  EXPECT_FALSE(provably_less(0, h));
  EXPECT_FALSE(provably_less_equal(h, h * w));
  EXPECT_FALSE(provably_less_equal(0, Dim::unknown_integer()));
  EXPECT_TRUE(provably_less_equal(floor_div(h, 2), h));
  EXPECT_TRUE(provably_different(2 * h, 1));
  EXPECT_THROW(broadcast(2, 3), Error);
}

TEST(Dim, NeitherOverflowsNorGrowsWithoutBound) {
  EXPECT_FALSE((Dim(INT64_MAX) + 1).is_constant());
  EXPECT_FALSE((h * INT64_MAX * 2).substitute([](Dim symbol) { return symbol == h ? Dim(0) : symbol; }) == 0);
  Dim growing = h;
  for (int i = 0; i < 1000; ++i) growing = growing * growing + w;
  EXPECT_LT(format_as(growing).size(), 4096U);
}

// Every simplification, bound and proof is held against plain integers.
TEST(Dim, AgreesWithIntegerArithmetic) {
  struct Known {
    Dim dim;
    int64_t value;
  };
  std::mt19937 random(1);
  const auto below = [&](size_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 1500; ++round) {
    std::vector<Known> pool{{h, below(9)}, {w, below(9)}};
    const auto value_of = [&](Dim symbol) { return Dim(symbol == h ? pool[0].value : pool[1].value); };
    for (int step = 0; step < 5; ++step) {
      const int64_t number = below(9) - 3;
      const Known a = pool[below(pool.size())];
      const Known b = below(2) == 0 ? Known{number, number} : pool[below(pool.size())];
      ASSERT_TRUE(!provably_less_equal(a.dim, b.dim) || a.value <= b.value);
      ASSERT_TRUE(!provably_different(a.dim, b.dim) || a.value != b.value);
      std::vector<Known> results{{a.dim + b.dim, a.value + b.value},
                                 {a.dim - b.dim, a.value - b.value},
                                 {a.dim * b.dim, a.value * b.value},
                                 {min(a.dim, b.dim), std::min(a.value, b.value)},
                                 {max(a.dim, b.dim), std::max(a.value, b.value)}};
      if (b.value != 0) results.push_back({floor_div(a.dim, b.dim), floor_div(a.value, b.value)});
      const Known result = results[below(results.size())];
      if (result.dim.has_unknown_since(0) || std::abs(result.value) > 100'000) break;
      ASSERT_EQ(result.dim.substitute(value_of).constant(), result.value) << format_as(result.dim);
      ASSERT_LE(result.dim.lower_bound(), result.value) << format_as(result.dim);
      ASSERT_GE(result.dim.upper_bound(), result.value) << format_as(result.dim);
      pool.push_back(result);
    }
  }
}

}  // namespace
}  // namespace cleave
