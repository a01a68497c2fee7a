#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(MergeClips, ComposesTheBounds) {
  const RuleCase c{"merge-clips", "g (f32[N] x) => (y) { a = Relu(x)  y = Clip(a, -1.0, 0.5) }"};
  c.becomes("y = Clip(x, 0.0, 0.5)");
  c.with("f32", "f64").becomes("y = Clip(x, 0.0, 0.5)");
  c.with(", 0.5", "").becomes("y = Clip(x, 0.0)");
  c.with("0.5", "inf.").becomes("y = Clip(x, 0.0, inf.)");
  c.with("-1.0", "inf.").does_not_match();
  c.with("Relu(x)", "Clip(x, 2.0, 3.0)").becomes("y = Clip(x, 0.5, 0.5)");
  c.with("Relu(x)", "Clip(x, 0.25, -0.25)").becomes("y = Clip(x, -0.25, -0.25)");
  c.with("Clip(a, -1.0, 0.5)", "Min(0.5, a)").becomes("y = Clip(x, 0.0, 0.5)");
  c.with("Clip(a, -1.0, 0.5)", "Min(a, f32[1,1]{0.5})").does_not_match();
  c.with("Clip(a, -1.0, 0.5)", "Max(a, 0.5)").declines("infinite");
  c.with("=> (y)", "=> (y, a)").declines("used outside");
}

TEST(UseRelu, NeedsZeroAndAFloat) {
  const RuleCase c{"use-relu", "g (f32[N] x) => (y) { y = Max(0, x) }"};
  c.becomes("y = Relu(x)");
  c.with("f32", "i64").does_not_match();
  c.with("(0,", "(1,").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
