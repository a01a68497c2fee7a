#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(InlineDecidedBranch, FollowsShapeArithmetic) {
  const RuleCase c{"inline-decided-branch", R"(
    g (f32[N,1] x) => (y) {
      size = Shape<start=1>(x)
      c    = Equal(size, [1])
      y    = If<then_branch=() => (a) { a = Add(x, 2.0) }, else_branch=() => (b) { b = Neg(x) }>(c)
    })"};
  c.becomes("y = Add(x, 2.0)");
  c.with("[N,1]", "[N,3]").becomes("y = Neg(x)");
  c.with("[N,1]", "[1,N]").does_not_match();
}

TEST(DropUnreadBranchOutputs, KeepsThoseThatAreRead) {
  const RuleCase c{"drop-unread-branch-outputs", R"(
    g (bool c, f32[N] x) => (y) {
      t = Exp(x)
      z, y = If<then_branch=() => (a, b) { a = Abs(t)  b = Neg(x) }, else_branch=() => (a, b) { a = Sin(t)  b = Cos(x) }>(c)
    })"};
  c.becomes("y = If<then_branch=() => (b) { b = Neg(x) }, else_branch=() => (b) { b = Cos(x) }>(c)");
  c.with("=> (y)", "=> (y, z)").does_not_match();
}

TEST(ReadSplitSequence, AllowsForAShortLastPiece) {
  const RuleCase c{"read-split-sequence",
                   "g (f32[N,7] x) => (y) { s = SplitToSequence<axis=1>(x, 4)  y = SequenceAt(s, -1) }"};
  c.becomes("y = Slice(x, [4], [8], [1])");
  c.with("x, 4", "x, [2,5]").becomes("y = Slice(x, [2], [7], [1])");
  c.with("axis=1>(x, 4)", "axis=1, keepdims=0>(x)").becomes("y = Gather<axis=1>(x, -1)");
  c.with("axis=1", "axis=0").declines("not known");
}

TEST(ConstructedSequence, IsReadOrJoinedInPlace) {
  const RuleCase c{"read-constructed-sequence, join-constructed-sequence",
                   "g (f32[2] a, f32[2] b) => (y) { s = SequenceConstruct(a, b)  y = SequenceAt(s, -2) }"};
  c.becomes("y = a");
  c.with("-2", "2").declines("not known");
  c.with("SequenceAt(s, -2)", "ConcatFromSequence<axis=0>(s)").becomes("y = Concat<axis=0>(a, b)");
  c.with("SequenceAt(s, -2)", "ConcatFromSequence<axis=0, new_axis=1>(s)").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
