#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(UseReshapeForTranspose, NeedsTheOtherAxesInOrder) {
  const RuleCase c{"use-reshape-for-transpose", "g (f32[N,1,5,6] x) => (y) { y = Transpose<perm=[0,2,3,1]>(x) }"};
  c.becomes("y = Reshape(x, [0,5,6,1])");
  c.with("[0,2,3,1]", "[0,3,2,1]").does_not_match();
  c.with("[N,1,5,6]", "[N,1,H,W]").declines("computed");
}

TEST(LowerTranspose, TakesLargeFloatsThatTheRuntimeWouldCopy) {
  const RuleCase c{"lower-transpose", R"(
    g (f32[N,30,40] x) => (y) { turned = Transpose<perm=[0,2,1]>(x)  y = Neg(turned) })"};
  c.becomes("turned = ai.cleave.Transpose<perm=[0,2,1]>(x)  y = Neg(turned)");
  c.with("N,30", "2,30").declines("too small");
  c.with("f32[", "i32[").declines("no kernel");
  c.with("Neg(turned)", "MatMul(turned, x)").declines("fold it");
}

}  // namespace
}  // namespace cleave::testing
