#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

const RuleCase kRoll{"gather-rows", R"(
  g (f32[2,2,4,32] x) => (y) {
    head = Slice(x, [0], [1], [2])  tail = Slice(x, [1], [4], [2])  y = Concat<axis=2>(tail, head)
  })"};

TEST(GatherRows, TakesARoll) {
  kRoll.becomes(
      "rows = Reshape(x, [-1,8,32])  g = Gather<axis=1>(rows, i32[8]{1,2,3,0,5,6,7,4})  y = Reshape(g, [2,2,4,32])");
  kRoll.with("[1], [4]", "[2], [4]").does_not_match();
  kRoll.with("[1], [4]", "[1], [3]").does_not_match();
  kRoll.with("=> (y)", "=> (y, head)").declines("used outside");
  kRoll.with("f32[", "string[").declines("strings");
  kRoll.with("4,32]", "4,8]").declines("shorter");
  kRoll.with("[2,2,4,32]", "[2,H,4,32]").does_not_match();
}

// The Transpose works on two images at once.
TEST(GatherRows, JoinsMovesWithinEntriesOfDifferentSizes) {
  const RuleCase c = kRoll.with("y = Concat<axis=2>(tail, head)", R"(
    rolled = Concat<axis=2>(tail, head)  both = Reshape(rolled, [1,2,8,32])  y = Transpose<perm=[0,2,1,3]>(both))");
  c.becomes(R"(
    r = Reshape(x, [-1,8,32])  rows = Reshape(r, [-1,16,32])
    g = Gather<axis=1>(rows, i32[16]{1,9,2,10,3,11,0,8,5,13,6,14,7,15,4,12})  y = Reshape(g, [1,8,2,32]))");
}

TEST(GatherRows, LeavesOneCopyAndMovesWithinRows) {
  const RuleCase c{"gather-rows", R"(
    g (f32[N,2,3,32] x) => (y) {
      t = Transpose<perm=[0,2,1,3]>(x)  r = Reshape(t, [-1,2,3,32])  y = Transpose<perm=[0,2,1,3]>(r)
    })"};
  c.becomes("rows = Reshape(x, [-1,6,32])  g = Gather<axis=1>(rows, i32[6]{0,4,3,2,1,5})  y = Reshape(g, [0,3,2,32])");
  c.with("=> (y)", "=> (y, r)").does_not_match();
  c.with("[-1,2,3,32]", "[-1,3,1,64]").does_not_match();
  c.with("t = Transpose<perm=[0,2,1,3]>", "t = Transpose<perm=[1,0,2,3]>").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
