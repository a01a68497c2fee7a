#include <map>

#include "targets/cpu/families.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

using Reasons = std::map<std::string, std::string>;

// In `statements`, L(x) is a Linear of width 16. Returns why each result that must keep float products does.
Reasons reasons_in(std::string statements) {
  for (size_t at = statements.find("L("); at != std::string::npos; at = statements.find("L(", at)) {
    statements.insert(statements.find(')', at), ", f32[1,16,16]{...}");
    statements.replace(at, 1, "ai.cleave.Linear<channels=16>");
  }
  const ParsedModel parsed =
      parse(format("g (f32[T,16] x, i64[T] ids, i64[T,16] counts, i64[T,1] mask, bool c) => (y) {{ {} }}", statements));
  Reasons reasons;
  for (const auto& [node, reason] : find_full_precision_layers(parsed.model->graph())) {
    if (node->op().flops != nullptr) reasons.emplace(node->output()->label(), reason.substr(0, reason.find(',')));
  }
  return reasons;
}

constexpr const char* kRaw = "it reads raw features";

TEST(FullPrecision, TheFirstLayerReadsRawFeatures) {
  EXPECT_EQ(reasons_in("a = L(x)  y = L(a)"), (Reasons{{"a", kRaw}}));
  EXPECT_EQ(reasons_in("s = Sub(x, f32[16]{...})  t = Mul(s, 0.5)  y = L(t)"), (Reasons{{"y", kRaw}}));
  EXPECT_EQ(reasons_in("f = Cast<to=f32>(counts)  y = L(f)"), (Reasons{{"y", kRaw}}));
  EXPECT_EQ(reasons_in("a = L(x)  s = Add(a, x)  y = L(s)"), (Reasons{{"a", kRaw}, {"y", kRaw}}));
  EXPECT_EQ(reasons_in("e = Gather(f32[9,16]{...}, ids)  t = Transpose(e)  p = Softmax(t)  m = MatMul(p, x)  y = L(m)"),
            (Reasons{{"y", kRaw}}));
  EXPECT_EQ(reasons_in("a = L(x)  g = Sigmoid(a)  s = Mul(g, x)  y = L(s)"), (Reasons{{"a", kRaw}, {"y", kRaw}}));
}

TEST(FullPrecision, EmbeddingsNormsAndMasksAreNotRaw) {
  EXPECT_EQ(reasons_in("n = LayerNormalization(x, f32[16]{...})  y = L(n)"), Reasons{});
  EXPECT_EQ(reasons_in("e = Gather(f32[9,16]{...}, ids)  m = Cast<to=f32>(mask)  s = Mul(e, m)  y = L(s)"), Reasons{});
}

TEST(FullPrecision, EveryLayerBeforeASinusoidOrAWholeNumberNeedsIt) {
  const std::string layers = "e = Gather(f32[9,16]{...}, ids)  a = L(e)  r = Relu(a)  b = L(r)  ";
  const auto both = [](const char* reason) { return Reasons{{"a", reason}, {"b", reason}}; };
  EXPECT_EQ(reasons_in(layers + "s = Sin(b)  y = L(s)"), both("it leads to a sinusoid"));
  EXPECT_EQ(reasons_in(layers + "p = Exp(b)  y = Ceil(p)"), both("it leads to a whole number"));
  EXPECT_EQ(reasons_in(layers + "y = Cast<to=i64>(b)"), both("it leads to a whole number"));
  EXPECT_EQ(reasons_in(layers + "i = If<then_branch=() => (t) { t = Neg(b) }, else_branch=() => (u) { u = Abs(e) }>(c)"
                                "  y = Cos(i)"),
            both("it leads to a sinusoid"));
  EXPECT_EQ(reasons_in(layers + "y = ArgMax<axis=1>(b)"), (Reasons{{"b", "its results are ranked"}}));
  EXPECT_EQ(reasons_in(layers + "y = Greater(b, 0.5)"), (Reasons{{"b", "its results are held against a threshold"}}));
  EXPECT_EQ(reasons_in(layers + "p = Greater(b, 0.0)  y = Where(p, b, r)"), Reasons{});
  EXPECT_EQ(reasons_in(layers + "s = ai.cleave.Linear<channels=16>(e, f32[1,16,16]{...}, _, b)  y = ArgMax<axis=1>(s)"),
            (Reasons{{"b", "its results are ranked"}, {"s", "its results are ranked"}}));
  EXPECT_EQ(reasons_in(layers + "s = Shape(b)  f = Cast<to=f32>(s)  y = Floor(f)"), Reasons{});
}

TEST(AllowTiles, MarksAProductOnce) {
  RuleCase("allow-tiles", "g (f32[T,5] x) => (y) { y = ai.cleave.Linear<channels=9>(x, f32[1,5,16]{...}) }")
      .becomes("y = ai.cleave.Linear<channels=9, tiles=1>(x, f32[1,5,16]{...})");
}

}  // namespace
}  // namespace cleave::testing
