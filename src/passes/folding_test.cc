#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FoldConstants, NeverGrowsTheFile) {
  const RuleCase c{"fold-constants", R"(
    g (f32[8,64] x) => (y) { w = f32[64,64]{...}  t = Transpose(w)  y = MatMul(x, t) })"};
  c.becomes("y = MatMul(x, f32[64,64]{...})");
  c.with("y = MatMul(x, t)", "p = MatMul(x, w)  y = MatMul(p, t)").declines("grow the file");
  c.with("Transpose(w)", "ConstantOfShape([64,4000000000])").declines("would take");
}

TEST(FoldConstants, SparesWhatIsNotAConstant) {
  const RuleCase c{"fold-constants", "g (f32[2] x) => (y) { k = Abs(f32[2]{-1,2})  y = Add(x, k) }"};
  c.becomes("y = Add(x, f32[2]{1,2})");
  c.with("Abs", "RandomNormalLike").declines("random");
  c.with("Abs(f32[2]{-1,2})", "DequantizeLinear(i8[2]{1,2}, 0.5)").declines("quantised");
  c.with("f32[2] x", "f32[2] x, f32[2] w = f32[2]{1}").with("f32[2]{-1,2}", "w").does_not_match();
  c.with("f32", "i32").with("Abs(", "Div(i32[2]{1,2}, ").with("-1,2", "0,2").declines("by zero");
}

TEST(FoldConstants, RoundsAChainOfHalfPrecisionOnce) {
  const RuleCase c{"fold-constants", R"(
    g (f16[1] x) => (y) { sum = Add(f16[1]{1}, 0.000244140625)  rest = Sub(sum, 1.0)  y = Div(x, rest) })"};
  c.becomes("y = Div(x, f16[1]{0.000244140625})");
}

TEST(FoldShapeArithmetic, TakesTheFixedSizesOfAVaryingShape) {
  const RuleCase c{"fold-shape-arithmetic", "g (f32[N,3] x) => (y) { s = Shape(x)  y = Gather(s, -1) }"};
  c.becomes("y = i64[]{3}");
  c.with("-1", "0").does_not_match();
}

TEST(FoldWeightSlices, FoldsThemTogether) {
  const RuleCase c{"fold-weight-slices", R"(
    g (f32[32] x) => (a, b) { w = f32[64,32]{...}  a = Slice(w, [0], [40])  b = Slice(w, [40], [64]) })"};
  c.becomes("a = f32[40,32]{...}  b = f32[24,32]{...}");
  c.with("[40], [64]", "[8], [64]").declines("grow the file");
  c.with("(a, b)", "(a, b, w)").does_not_match();
}

TEST(FoldConstantProducts, TakesWeightsThatOtherLayersKeep) {
  const std::string graph = R"(
    g (f32[N,40] x) => (y, positions) { w = f32[40,40]{...}  table = f32[30,40]{...}  y = MatMul(x, w)
                                        positions = MatMul(table, w) })";
  RuleCase("fold-constants", graph)
      .with("y = MatMul(x, w)", "p = MatMul(x, w)  y = Concat<axis=0>(p, table)")
      .declines("grow the file");
  const RuleCase c{"fold-constant-products", graph};
  c.becomes("y = MatMul(x, f32[40,40]{...})  positions = f32[30,40]{...}");
  // Two thin factors would become a large matrix.
  c.with("MatMul(table, w)", "MatMul(f32[300,2]{...}, f32[2,300]{...})").declines("would take 360000 bytes");
}

TEST(FoldConstantChains, TakesStepsThatOnlyTogetherFreeAWeight) {
  const RuleCase c{"fold-constant-chains", R"(
    g (f32[N,200] x) => (y) {
      w       = f32[200,200]{...}
      mean    = ReduceMean(w, [0])
      centred = Sub(w, mean)
      squares = ReduceSumSquare(centred, [0])
      unit    = Div(centred, squares)
      y       = MatMul(x, unit)
    })"};
  c.becomes("y = MatMul(x, f32[200,200]{...})");
  c.with("y       = MatMul(x, unit)", "p = MatMul(x, unit)  y = MatMul(p, w)").declines("would take");
  c.with("=> (y)", "=> (y, centred)").declines("grow the file");
  c.with("Sub(w, mean)", "RandomNormalLike(w)").does_not_match();
}

TEST(FoldWeightNorm, LetsTheNormalisedWeightBeFolded) {
  const RuleCase c{"fold-weight-norm", R"(
    g (f32[1] x) => (y) { w = f32[1,16]{3,0,0,0,0,0,0,0,0,0,0,0,0,0,0,4}  norm = ReduceL2(w, [1])  y = Div(w, norm) })"};
  c.becomes("y = Div(f32[1,16]{3,0,0,0,0,0,0,0,0,0,0,0,0,0,0,4}, f32[1,1]{5})");
  c.with("w, [1]", "w, [0]").does_not_match();
  c.with("Div(w", "Sub(w").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
