#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(UseGlobalPool, NeedsEveryPixelOfAnImageThatHasSome) {
  const RuleCase c{"use-global-pool", "g (f32[N,3,4,4] x) => (y) { y = ReduceMean(x, [-1,2]) }"};
  c.becomes("y = GlobalAveragePool(x)");
  c.with("[-1,2]", "[1,2]").does_not_match();
  c.with("[N,3,4,4]", "[N,3,H,W]").declines("may be empty");
  c.with("ReduceMean", "ReduceMean<keepdims=0>").declines("another node");
  c.with("[N,3,4,4]", "[N,3,2,2,2,2]").with("[-1,2]", "[2,3,4,5]").declines("at most three axes");
  c.with("f32", "i32").declines("no pool");
}

TEST(UseSplitForSlices, NeedsThemToMakeUpTheWhole) {
  const RuleCase c{"use-split-for-slices",
                   "g (f32[N,5] x) => (a, b) { b = Slice(x, [2], [99], [-1])  a = Slice(x, [0], [2], [1]) }"};
  c.becomes("a, b = Split<axis=1>(x, [2,3])");
  c.with("[99]", "[4]").does_not_match();
  c.with("[2], [99]", "[1], [99]").does_not_match();
  c.with("[N,5]", "[5,N]").does_not_match();
}

TEST(RestoreSquare, OnlyBeforeAMean) {
  const RuleCase c{"restore-square", "g (f32[N,4] x) => (y) { s = Mul(x, x)  y = ReduceMean(s, [1]) }"};
  c.becomes("s = Pow(x, 2.0)  y = ReduceMean(s, [1])");
  c.with("f32", "i32").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
