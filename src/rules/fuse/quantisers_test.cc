#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FoldAffineIntoQuantiser, MovesOnlyTheInputLimits) {
  const RuleCase c{"fold-affine-into-quantiser", R"(
    g (f32[N,2] x) => (y) { t = Mul(x, 2.0)  y = neutral.FakeQuantize<levels=16>(t, -1.0, 2.0, -1.0, 2.0) })"};
  c.becomes("y = neutral.FakeQuantize<levels=16>(x, -0.5, 1.0, -1.0, 2.0)");
  c.with("Mul", "Div").becomes("y = neutral.FakeQuantize<levels=16>(x, -2.0, 4.0, -1.0, 2.0)");
  c.with("Mul(x, 2.0)", "Add(x, f32[2]{0.5,-1})")
      .becomes("y = neutral.FakeQuantize<levels=16>(x, f32[2]{-1.5,0}, f32[2]{1.5,3}, -1.0, 2.0)");
  c.with("Mul(x, 2.0)", "Mul(x, f32[2]{2,-1})").declines("not positive");
  c.with("Mul(x, 2.0)", "Sub(x, 1000.0)").declines("lose precision");
  c.with("Mul(x, 2.0)", "Mul(x, f32[3,1,1]{1,2,3})").declines("widen");
  c.with("Mul(x, 2.0)", "Sub(2.0, x)").does_not_match();
  c.with("=> (y)", "=> (y, t)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
