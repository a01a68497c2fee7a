#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(ReshapeBeforeTranspose, MovesOnlyReshapesOfWholeAxes) {
  const RuleCase c{"reshape-before-transpose", R"(
    g (f32[N,6,4] x) => (y) { t = Transpose<perm=[0,2,1]>(x)  y = Reshape(t, [0,2,2,6]) })"};
  c.becomes("r = Reshape(x, [0,6,2,2])  y = Transpose<perm=[0,2,3,1]>(r)");
  c.with("[0,2,2,6]", "[0,24]").does_not_match();
  c.with("[0,2,2,6]", "[0,6,4]").does_not_match();
  c.with("=> (y)", "=> (y, t)").declines("used outside");
}

TEST(CombineUnlikeTransposes, LeavesOneBeforeAndOneAfter) {
  const RuleCase c{"combine-unlike-transposes", R"(
    g (f32[3,3,3] a, f32[3,3,3] b) => (y) { s = Transpose<perm=[1,2,0]>(a)  t = Transpose<perm=[0,2,1]>(b)  y = Sub(s, t) })"};
  c.becomes("t = Transpose<perm=[1,0,2]>(b)  d = Sub(a, t)  y = Transpose<perm=[1,2,0]>(d)");
  c.with("f32[3,3,3] b", "f32[3,3] b").with("[0,2,1]", "[1,0]").does_not_match();
  c.with("=> (y)", "=> (y, s)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
