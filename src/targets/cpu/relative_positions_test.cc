#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(BroadcastTiledMatrices, NeedsWholeMatricesForEachOfTheBatch) {
  const RuleCase c{"broadcast-tiled-matrices", R"(
    g (f32[6,5,4] a, f32[3,7,4] b) => (y) {
      copies = Tile(b, [2,1,1])
      turned = Transpose<perm=[0,2,1]>(copies)
      y      = MatMul(a, turned)
    })"};
  c.becomes(R"(stored  = Unsqueeze(b, [0])
               turned  = Transpose<perm=[0,1,3,2]>(stored)
               by_head = Reshape(a, [2,3,5,4])
               product = MatMul(by_head, turned)
               y       = Reshape(product, [6,5,7]))");
  c.with("[2,1,1]", "[2,2,1]").declines("whole matrices");
  c.with("[6,5,4]", "[1,5,4]").declines("not known to be equal");
  c.with("=> (y)", "=> (y, copies)").declines("used outside");
  c.with("[0,2,1]", "[1,2,0]").with("[3,7,4]", "[3,6,4]").does_not_match();
}

TEST(MultiplyGatheredColumns, NeedsIndicesThatCountFromTheStart) {
  const RuleCase c{"multiply-gathered-columns", R"(
    g (f32[N,4] a, f32[4,200] b, i64[N,M] places) => (y) {
      all     = MatMul(a, b)
      clipped = Clip(places, i64{0}, i64{199})
      y       = GatherElements<axis=1>(all, clipped)
    })"};
  c.becomes(R"(clipped = Clip(places, i64{0}, i64{199})
               least = ReduceMin<keepdims=0>(clipped, [0,1])  first = Min(least, i64{199})
               most = ReduceMax<keepdims=0>(clipped, [0,1])  last = Max(most, first)  end = Add(last, i64{1})
               starts = Unsqueeze(first, [0])  ends = Unsqueeze(end, [0])
               columns = Slice(b, starts, ends, [1])
               some = MatMul(a, columns)
               moved = Sub(clipped, first)
               y = GatherElements<axis=1>(some, moved))");
  c.with("i64{0}", "i64{-200}").declines("from the end");
  c.with("i64{199}", "i64{-1}").declines("from the end");
  c.with("[4,200]", "[4,W]").declines("fixed number");
  c.with("=> (y)", "=> (y, all)").declines("used outside");
  c.with("axis=1", "axis=0").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
