#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(ConcatKernel, JoinsPartsOfAnyWidth) {
  const KernelCase c =
      KernelCase("g (f32[2,N,W] a, f32[2,N,19] b, f32[2,N,1] c) => (y) { y = ai.cleave.Concat(a, b) }").within(0);
  for (const int64_t rows : {0, 1, 1500}) c.matches_body({{"N", rows}, {"W", 7}});
  for (const int64_t width : {0, 16, 5000}) c.matches_body({{"N", 3}, {"W", width}});
  c.with("(a, b)", "(c, a, b, c, c, b, a, b)").matches_body({{"N", 70}, {"W", 8}});
  c.with("(a, b)", "(a, b, _, c)").matches_body({{"N", 5}, {"W", 3}});
  c.with("2,N,", "").matches_body({{"W", 3}});
}

TEST(SplitKernel, CutsPartsOfAnyWidth) {
  const KernelCase c = KernelCase("g (f32[2,N,60] x) => (a, b) { a, b = ai.cleave.Split<widths=[7,53]>(x) }").within(0);
  for (const int64_t rows : {0, 1, 1500}) c.matches_body({{"N", rows}});
  c.with("a, b", "a, b, c, d, e, f, h, i").with("7,53", "1,16,0,8,3,17,2,13").matches_body({{"N", 70}});
  c.with("2,N,", "").matches_body();
}

TEST(InterleaveKernel, GivesTheWholeOrItsHalves) {
  const KernelCase whole =
      KernelCase("g (f32[2,N,W] a, f32[2,N,W] b) => (y) { y = ai.cleave.Interleave(a, b) }").within(0);
  const KernelCase halves = whole.with("(y) { y", "(y, z) { y, z").with("leave(", "leave<output_halves=1>(");
  for (const KernelCase& c : {whole, halves}) {
    for (const int64_t width : {2, 16, 58, 5000}) c.matches_body({{"N", 3}, {"W", width}});
    for (const int64_t rows : {0, 1500}) c.matches_body({{"N", rows}, {"W", 24}});
  }
  whole.with("2,N,", "").matches_body({{"W", 19}});
}

// The message with which a run on ones of these shapes fails.
std::string failure_of(const std::string& graph, const Ints& a, const Ints& b) {
  const ParsedModel parsed = parse(graph);
  const Feed feed{{"a", Tensor::filled(DType::kF32, a, 1)}, {"b", Tensor::filled(DType::kF32, b, 1)}};
  try {
    open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 1).run(feed);
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

TEST(ConcatKernel, NamesSizesThatDoNotFit) {
  const std::string graph = R"(g (f32[M,V] a, f32[N,W] b) => (y, z) {
      x = ai.cleave.Concat(a, b)
      y, z = ai.cleave.Split<widths=[4,3]>(x) })";
  EXPECT_EQ(failure_of(graph, {5, 2}, {5, 5}), "");
  EXPECT_NE(failure_of(graph, {5, 2}, {6, 5}).find("the second part"), std::string::npos);
  EXPECT_NE(failure_of(graph, {5, 2}, {5, 4}).find("a last axis of 7"), std::string::npos);
}

TEST(LowerConcat, TakesOnlyManyShortRows) {
  const RuleCase c{"lower-concat", "g (f32[300,24] a, f32[300,24] b) => (y) { y = Concat<axis=1>(a, b, a) }"};
  c.becomes("y = ai.cleave.Concat(a, b, a)");
  c.with("axis=1", "axis=0").does_not_match();
  c.with("[300,24]", "[30,24]").declines("too small");
  c.with("[300,24]", "[3,2400]").declines("too small");
  c.with("[300,24] b", "[300,W] b").declines("short rows");
  c.with("(a, b, a)", "(a, b, a, b, a, b, a, b, a)").declines("2 to 8 parts");
  c.with("f32", "f64").declines("no kernel");
}

TEST(LowerSplit, TakesOnlyManyShortRows) {
  const RuleCase c{"lower-split", "g (f32[N,300,24] x) => (a, b) { a, b = Split<axis=2>(x, [20,4]) }"};
  c.becomes("a, b = ai.cleave.Split<widths=[20,4]>(x)");
  c.with("axis=2>(x, [20,4]", "axis=1>(x, [200,100]").does_not_match();
  c.with("[20,4]", "[24,0]").declines("short rows");
}

TEST(FuseShuffledConcat, TakesTwoGroupsAndThenTheirHalves) {
  const RuleCase c{"fuse-shuffled-concat, fuse-interleaved-halves", R"(
    g (f32[N,300,6] a, f32[N,300,6] b) => (y, z) {
      joined  = Concat<axis=2>(a, b)
      grouped = Reshape(joined, [0,0,2,6])
      swapped = Transpose<perm=[0,1,3,2]>(grouped)
      mixed   = Reshape(swapped, [0,0,12])
      y, z    = Split<axis=2>(mixed, [6,6])
    })"};
  c.becomes("y, z = ai.cleave.Interleave<output_halves=1>(a, b)");
  c.with("[6,6]", "[4,8]").becomes("mixed = ai.cleave.Interleave(a, b)  y, z = Split<axis=2>(mixed, [4,8])");
  c.with("6", "5").with("12", "10").becomes("mixed = ai.cleave.Interleave(a, b)  y, z = Split<axis=2>(mixed, [5,5])");
  c.with("[0,0,2,6]", "[0,0,3,4]").declines("in turn");
  c.with("[0,1,3,2]", "[0,3,1,2]").with("[0,0,12]", "[0,300,12]").declines("in turn");
  c.with("6] a", "4] a").with("6] b", "8] b").declines("one shape");
  c.with("(y, z)", "(y, z, joined)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
