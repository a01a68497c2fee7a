#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(MergeCasts, OnlyAfterACastThatLosesNothing) {
  const RuleCase c{"merge-casts", "g (f32[N] x) => (y) { a = Cast<to=f64>(x)  y = Cast<to=f32>(a) }"};
  c.becomes("y = x");
  c.with("y = Cast<to=f32>(a)", "u = Unsqueeze(a, [0])  y = Cast<to=f32>(u)").becomes("y = Unsqueeze(x, [0])");
  c.with("f32[N]", "i16[N]").becomes("y = Cast<to=f32>(x)");
  c.with("f32[N]", "i64[N]").declines("does not hold");
  c.with("f64", "f16").declines("does not hold");
  c.with("f64", "i64").declines("does not hold");
  c.with("f64", "bf16").with("f32[N]", "f16[N]").declines("does not hold");
  c.with("f64", "u32").with("f32[N]", "i8[N]").declines("does not hold");
  c.with("f64", "i8").with("f32[N]", "u8[N]").declines("does not hold");
  c.with("f32[N]", "i32[N]").with("to=f32", "to=i8").declines("wraps");
}

TEST(UsePlainCast, FreesTheSecondOperand) {
  const RuleCase c{"use-plain-cast", "g (f32[N] x, f64[2] z) => (y) { n = Neg(z)  y = CastLike(x, n) }"};
  c.becomes("y = Cast<to=f64>(x)");
}

}  // namespace
}  // namespace cleave::testing
