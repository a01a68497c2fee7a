#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(DropEmptyOperands, NeedsAProvedZero) {
  const RuleCase c{"drop-empty-operands", "g (f32[0] a, f32[3] b) => (y) { y = Concat<axis=0>(b, a, b) }"};
  c.becomes("y = Concat<axis=0>(b, b)");
  c.with("f32[0]", "f32[N]").does_not_match();
  c.with("f32[3]", "f32[0]").does_not_match();
}

TEST(MergeConcats, NeedsOneAxisAndOneReader) {
  const RuleCase c{"merge-concats",
                   "g (f32[2,2] a, f32[4,2] b) => (y) { c = Concat<axis=0>(a, a)  y = Concat<axis=-2>(b, c) }"};
  c.becomes("y = Concat<axis=0>(b, a, a)");
  c.with("axis=-2", "axis=1").does_not_match();
  c.with("=> (y)", "=> (y, c)").does_not_match();
}

TEST(JoinAdjacentPieces, NeedsThemInOrder) {
  const RuleCase c{"join-adjacent-pieces",
                   "g (f32[6,6] x) => (y) { a, b, c = Split<axis=1>(x, [2,2,2])  y = Concat<axis=1>(a, b, c) }"};
  c.becomes("y = x");
  c.with("(a, b, c)", "(b, c)").becomes("y = Slice(x, [2], [6], [1])");
  c.with("(a, b, c)", "(a, b, c, x)").becomes("y = Concat<axis=1>(x, x)");
  c.with("(a, b, c)", "(a, b, c, b, a, b, c)")
      .becomes("a, b, c = Split<axis=1>(x, [2,2,2])  y = Concat<axis=1>(x, b, x)");
  c.with("(a, b, c)", "(c, b, a)").does_not_match();
  c.with("Concat<axis=1>", "Concat<axis=0>").does_not_match();
}

TEST(ReuseEarlierConcat, ComparesTheAxes) {
  const RuleCase c{"reuse-earlier-concat", R"(
    g (f32[2,2] a, f32[2,2] b, f32[2,2] c) => (y, z) { z = Concat<axis=1>(a, b)  y = Concat<axis=-1>(c, a, b) })"};
  c.becomes("z = Concat<axis=1>(a, b)  y = Concat<axis=1>(c, z)");
  c.with("axis=-1", "axis=0").does_not_match();
  c.with("(c, a, b)", "(c, b, a)").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
