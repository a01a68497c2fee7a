#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(LowerInterleavedRotary, TakesEachWayToPartTheNeighbours) {
  const RuleCase c{"lower-interleaved-rotary", R"(
    g (f32[B,T,3,8] x, f32[1,T,1,8] cos, f32[1,T,1,8] sin) => (y) {
      pairs = Reshape(x, [0,0,3,4,2])
      even = Slice(pairs, [0], [1], [4])  odd = Slice(pairs, [1], [2], [4])
      minus = Neg(odd)  both = Concat<axis=4>(minus, even)  turned = Reshape(both, [0,0,3,8])
      a = Mul(cos, x)  b = Mul(turned, sin)  y = Add(a, b)
    })"};
  const std::string_view cut = "even = Slice(pairs, [0], [1], [4])  odd = Slice(pairs, [1], [2], [4])";
  const std::string_view restored = "  even = Unsqueeze(e, [4])  odd = Unsqueeze(o, [4])";
  const std::string_view lowered = "y = ai.cleave.InterleavedRotary(x, cos, sin)";
  c.becomes(lowered);
  c.with(cut, "even, odd = Split<axis=4>(pairs, [1,1])").becomes(lowered);
  c.with(cut, format("e = Gather<axis=4>(pairs, i64{{0}})  o = Gather<axis=4>(pairs, i64{{1}}){}", restored))
      .becomes(lowered);
  c.with(cut, format("e = Slice(x, [0], [8], [3], [2])  o = Slice(x, [1], [8], [3], [2]){}", restored))
      .with("pairs = Reshape(x, [0,0,3,4,2])", "")
      .becomes(lowered);
  c.with(cut, "odd, even = Split<axis=4>(pairs, [1,1])").declines("swap neighbours");
  c.with("Concat<axis=4>", "Concat<axis=3>").declines("swap neighbours");
  c.with("[1,T,1,8] sin", "[1,T,1,1] sin").declines("no table");
  c.with("=> (y)", "=> (y, turned)").declines("used outside");
}

TEST(LowerInterleavedRotary, TellsTheTurnedPairsFromTablesThatRepeatEachEntry) {
  const std::string_view tables = R"(
      c2 = Concat<axis=4>(c, c)  cos = Reshape(c2, [1,1,0,8])
      s2 = Concat<axis=4>(s, s)  sin = Reshape(s2, [1,1,0,8]))";
  const RuleCase c{"lower-interleaved-rotary", format(R"(
    g (f32[B,3,T,8] x, f32[1,1,T,4,1] c, f32[1,1,T,4,1] s) => (y) {{ {}
      e = Slice(x, [0], [8], [3], [2])  o = Slice(x, [1], [8], [3], [2])
      n = Neg(o)  even = Unsqueeze(e, [4])  minus = Unsqueeze(n, [4])
      both = Concat<axis=4>(minus, even)  turned = Reshape(both, [0,3,0,8])
      a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)
    }})",
                                                      tables)};
  const std::string lowered = format("{}  y = ai.cleave.InterleavedRotary(x, cos, sin)", tables);
  for (const RuleCase& sum : {c, c.with("Add(a, b)", "Add(b, a)")}) {
    sum.becomes(lowered);
    sum.with("Mul(turned, sin)", "Mul(sin, turned)").with("Mul(x, cos)", "Mul(cos, x)").becomes(lowered);
  }
}

TEST(LowerInterleavedRotary, TakesSomeTokensOrColumnsOfATensor) {
  const RuleCase c{"lower-interleaved-rotary", R"(
    g (f32[B,3,6,10] all, f32[1,1,5,8] cos, f32[1,1,5,8] sin) => (y) {
      x = Slice(all, [1,2], [6,10], [2,3])
      e = Slice(all, [1,2], [6,10], [2,3], [1,2])  o = Slice(all, [1,3], [6,10], [2,3], [1,2])
      n = Neg(o)  even = Unsqueeze(e, [4])  minus = Unsqueeze(n, [4])
      both = Concat<axis=4>(minus, even)  turned = Reshape(both, [0,3,5,8])
      a = Mul(cos, x)  b = Mul(turned, sin)  y = Add(a, b)
    })"};
  c.becomes("x = Slice(all, [1,2], [6,10], [2,3])  y = ai.cleave.InterleavedRotary(x, cos, sin)");
  c.with("o = Slice(all, [1,3], [6,10]", "o = Slice(all, [0,3], [5,10]").declines("swap neighbours");
  c.with("o = Slice(all, [1,3], [6,10]", "o = Slice(all, [1,1], [6,9]").declines("swap neighbours");
}

}  // namespace
}  // namespace cleave::testing
