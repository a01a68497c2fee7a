#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(LowerPartialRotary, ReadsItsHeadsFromTheProjection) {
  const RuleCase c{"lower-partial-rotary", R"(
    g (f32[B,T,3,20] p, f32[1,1,T,4] cos, f32[T,4] sin) => (y) {
      heads = Transpose<perm=[0,2,1,3]>(p)
      x = Slice(heads, [6], [10], [3])  rest = Slice(heads, [10], [13], [3])
      low = Slice(heads, [6], [8], [3])  high = Slice(x, [2], [4], [3])
      minus = Neg(high)  turned = Concat<axis=3>(minus, low)
      a = Mul(cos, x)  b = Mul(turned, sin)  rotated = Add(b, a)
      y = Concat<axis=3>(rotated, rest)
    })"};
  const std::string_view lowered = R"(s = Unsqueeze(sin, [0,1])
      y = ai.cleave.PartialRotary<head_size=7, offset=6, transposes=1>(p, cos, s))";
  c.becomes(lowered);
  c.with("low = Slice(heads, [6], [8], [3])  high = Slice(x, [2], [4], [3])",
         "low = Slice(p, [6], [8], [3])  high = Slice(p, [8], [10], [3])")
      .with("turned = Concat<axis=3>(minus, low)",
            "both = Concat<axis=3>(minus, low)  turned = Transpose<perm=[0,2,1,3]>(both)")
      .becomes(lowered);
  c.with("[10], [13]", "[11], [14]").declines("not the rest");
  c.with("[T,4] sin", "[T,1] sin").declines("no table");
  c.with("=> (y)", "=> (y, rotated)").declines("used outside");
  c.with("[6], [8]", "[5], [7]").does_not_match();
  c.with("(minus, low)", "(low, minus)").does_not_match();
}

TEST(LowerPartialRotary, TellsHeadsFromAsManyTokens) {
  const RuleCase c{"lower-partial-rotary", R"(
    g (f32[B,3,3,7] p, f32[1,1,3,4] cos, f32[1,1,3,4] sin) => (y) {
      heads = Transpose<perm=[0,2,1,3]>(p)
      x = Slice(heads, [0], [4], [3])  rest = Slice(heads, [4], [7], [3])
      rotated = ai.cleave.InterleavedRotary(x, cos, sin)
      y = Concat<axis=3>(rotated, rest)
    })"};
  c.becomes("y = ai.cleave.PartialRotary<head_size=7, interleaved=1, transposes=1>(p, cos, sin)");
  c.with("rest = Slice(heads", "rest = Slice(p").declines("not the rest");
}

TEST(LowerPartialRotary, TakesARotaryThatIsFusedAlready) {
  const RuleCase c{"lower-partial-rotary", R"(
    g (f32[B,3,T,7] p, f32[1,T,4] cos, f32[1,T,4] sin) => (y) {
      x, rest = Split<axis=3>(p, [4,3])
      rotated = Rotary<heads=3>(x, cos, sin)
      y = Concat<axis=3>(rotated, rest)
    })"};
  const std::string_view lowered = "y = ai.cleave.PartialRotary<head_size=7>(p, c, s)";
  c.becomes(format("c = Unsqueeze(cos, [1])  s = Unsqueeze(sin, [1])  {}", lowered));
  c.with("[B,3,T,7]", "[B,T,3,7]")
      .with("rotated = Rotary<heads=3>(x, cos, sin)",
            "x3 = Reshape(x, [0,0,12])  r3 = Rotary<heads=3>(x3, cos, sin)  rotated = Reshape(r3, [0,0,3,4])")
      .becomes(format("c = Unsqueeze(cos, [2])  s = Unsqueeze(sin, [2])  {}", lowered));
}

}  // namespace
}  // namespace cleave::testing
