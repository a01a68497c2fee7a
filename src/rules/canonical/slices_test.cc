#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(MergeSlices, ComposesBoundsAndSteps) {
  const RuleCase c{"merge-slices",
                   "g (f32[9,8] x) => (y) { a = Slice(x, [1], [8], [0], [1])  y = Slice(a, [2], [5], [1], [1]) }"};
  c.becomes("y = Slice(x, [1,2], [8,5], [0,1])");
  const RuleCase same_axis = c.with("[5], [1]", "[5], [0]");
  same_axis.becomes("y = Slice(x, [3], [6], [0])");
  same_axis.with("[9,8]", "[N,8]").becomes("y = Slice(x, [3], [6], [0])");
  same_axis.with("[9,8]", "[N,8]").with("[5]", "[-1]").declines("varies");
  same_axis.with("[1], [8], [0], [1]", "[-1], [-99], [0], [-2]").becomes("y = Slice(x, [4], [-10], [0], [-2])");
  same_axis.with("[2], [5]", "[7], [9]").becomes("y = Slice(x, [0], [0], [0])");
}

TEST(ReadThroughConcat, StaysWithinOneOperand) {
  const RuleCase c{"read-through-concat",
                   "g (f32[N,2] a, f32[N,3] b) => (y) { c = Concat<axis=1>(a, b)  y = Slice(c, [2], [5], [1]) }"};
  c.becomes("y = b");
  c.with("[2], [5]", "[3], [5]").becomes("y = Slice(b, [1], [3], [1])");
  c.with("[2], [5]", "[1], [4]").does_not_match();
  c.with("[5], [1]", "[5], [0]").does_not_match();
  c.with("y = Slice(c, [2], [5], [1])", "y, z = Split<axis=1>(c, [2,3])").becomes("y = a");
  c.with("y = Slice(c, [2], [5], [1])", "y, z = Split<axis=1>(c, [3,2])").does_not_match();
}

TEST(ReadThroughConcat, ServesAllReadersOfAWideOneAtOnce) {
  std::string operands = "a, b";
  for (int i = 0; i < 40; ++i) operands += ", a, b";
  const RuleCase c{"read-through-concat", "g (f32[N,2] a, f32[N,3] b) => (y, z) { c = Concat<axis=1>(" + operands +
                                              ")  y = Slice(c, [103], [105], [1])  z = Slice(c, [200], [202], [1]) }"};
  c.becomes("y = Slice(b, [1], [3], [1])  z = a");
  c.with("[103]", "[101]").with("[202]", "[203]").does_not_match();
}

TEST(UseSliceForSplit, NeedsTheOtherPiecesUnread) {
  const RuleCase c{"use-slice-for-split", "g (f32[N,5] x) => (y) { z, y = Split<axis=1, num_outputs=2>(x) }"};
  c.becomes("y = Slice(x, [3], [5], [1])");
  c.with("=> (y)", "=> (y, z)").does_not_match();
  c.with("axis=1", "axis=0").declines("computed");
}

TEST(MergePads, NeedsOneConstant) {
  const RuleCase c{"merge-pads", "g (f32[4] x) => (y) { a = Pad(x, [1,0])  y = Pad(a, [1,2]) }"};
  c.becomes("y = Pad(x, [2,2])");
  c.with("[1,0]", "[1,0], 0.5").declines("one constant");
  c.with("Pad", R"(Pad<mode="reflect">)").declines("one constant");
  c.with("[1,0]", "[-1,0]").does_not_match();
}

TEST(CancelPadAndSlice, NeedsTheSamePart) {
  const RuleCase c{"cancel-pad-and-slice", "g (f32[4] x) => (y) { a = Pad(x, [1,2])  y = Slice(a, [1], [-2]) }"};
  c.becomes("y = x");
  c.with("[1], [-2]", "[2], [-1]").declines("another part");
}

}  // namespace
}  // namespace cleave::testing
