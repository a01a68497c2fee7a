#include "targets/htp/htp.h"

#include "rules/canonical/canonical.h"
#include "runtime/session.h"
#include "testing/rule_case.h"

namespace cleave::htp {
namespace {

using testing::RuleCase;

std::string first_obstacle(const Graph& graph) {
  Support support;
  for (const Node& node : graph) {
    if (std::string reason = is_fixed(node.output()) ? "" : support.why_not(node); !reason.empty()) return reason;
  }
  return "";
}

// The table refuses it as it is, takes it once it is lowered, and the answers are the same.
void expect_mended(const std::string& inputs, const std::string& statements) {
  SCOPED_TRACE(statements);
  const ParsedModel parsed = testing::parse(format("g ({}) => (y) {{ {} }}", inputs, statements), kOpset);
  Model& model = *parsed.model;
  const std::string source = testing::to_onnx(model);
  EXPECT_NE(first_obstacle(model.graph()), "");
  Rewriter rewriter(model, {});
  rewriter.run(concatenate({canonical_rules(), spelling_rules(testing::shared_executor()), accuracy_rules()}));
  rewriter.run(concatenate({rank_rules(), integer_rules()}));
  EXPECT_EQ(first_obstacle(model.graph()), "") << print_graph(model.graph());
  EXPECT_EQ(testing::first_disagreement(model.graph(), source, testing::to_onnx(model)), "");
}

TEST(HtpSpellings, MendsEveryResize) {
  for (const char* settings :
       {"", R"(<nearest_mode="ceil">)", R"(<coordinate_transformation_mode="asymmetric", nearest_mode="floor">)",
        R"(<mode="linear">)", R"(<mode="linear", antialias=1>)", R"(<mode="cubic", exclude_outside=1>)"}) {
    for (const char* scales : {"1.3,1.3", "0.45,2", "1.05,2"}) {
      expect_mended("f32[2,3,8,9] x", format("y = Resize{}(x, _, f32[4]{{1,1,{}}})", settings, scales));
    }
  }
  expect_mended("f32[2,3,8,9] x", "y = Resize(x, _, f32[4]{1,1,2,3})");
  expect_mended("f32[2,3,8] x", R"(y = Resize<mode="linear", axes=[-1]>(x, _, _, [5]))");
}

TEST(HtpSpellings, MendsPoolsAndPads) {
  for (const char* more :
       {"", ", pads=[1,1,1,1]", ", pads=[1,1,1,1], count_include_pad=1", ", pads=[0,2,1,2], count_include_pad=1"}) {
    expect_mended("f32[1,2,8,7] x",
                  format("y = AveragePool<kernel_shape=[3,3], strides=[2,3], ceil_mode=1{}>(x)", more));
  }
  expect_mended("f32[3,4] x", R"(y = Pad<mode="edge">(x, [1,0,2,5]))");
  expect_mended("f32[3,4] x", R"(y = Pad<mode="wrap">(x, [2,3], _, [-1]))");
  expect_mended("f32[3,4] x", "y = Pad(x, [2,3], 1.5, [0])");
}

TEST(HtpSpellings, MendsLayers) {
  expect_mended("f32[3,4] x", "w = f32[4,5]{...}  b = f32[5]{...}  y = Gemm<alpha=0.5, beta=3.0>(x, w, b)");
  expect_mended("f32[2,3,4] x", "g = f32[3,4]{...}  b = f32[4]{...}  y = LayerNormalization<axis=1>(x, g, b)");
  expect_mended("f32[2,3,4] x", "g = f32[4]{...}  y = RMSNormalization(x, g)");
  expect_mended("f32[2,3,4] x", "y = Trilu<upper=0>(x, i64{1})");
  expect_mended("f32[2,0] x, f32[2,3] z", "e = Relu(x)  y = Concat<axis=1>(e, z)");
  expect_mended("bool[2,3] x", "w = Cast<to=7>(x)  y = Transpose(w)");
}

TEST(HtpRanks, LowersEachKindOfOperator) {
  for (const char* middle : {"Transpose<perm=[5,3,1,0,2,4]>(h)", "Transpose<perm=[0,1,3,2,4,5]>(h)", "Add(h, w)",
                             "Softmax<axis=2>(h)", "Concat<axis=4>(h, h)", "ReduceMean(h, [1,2,5])",
                             "Slice(h, [1,-1], [3,-9], [1,5], [1,-2])", "MatMul(h, m)", "Expand(h, [2,1,1,1,1,1,1])"}) {
    expect_mended("f32[6,4,12] x", format("w = f32[2,1,1,4]{{...}}  m = f32[4,2]{{...}}  h = Reshape(x, [2,3,2,2,3,4]) "
                                          "r = {}  n = Neg(r)  y = Reshape(n, [-1])",
                                          middle));
  }
}

TEST(HtpSpellings, FlattensOnlyAConv3dThatLeavesTheDepthAlone) {
  const RuleCase c{"flatten-conv3d",
                   "g (f32[2,3,4,5,5] x, f32[6,3,1,3,3] w) => (y) { y = Conv<pads=[0,1,1,0,1,1]>(x, w) }"};
  c.becomes(R"(t = Transpose<perm=[0,2,1,3,4]>(x)  i = Reshape(t, [8,3,5,5])  k = Reshape(w, [6,3,3,3])
               c = Conv<pads=[1,1,1,1]>(i, k)  r = Reshape(c, [2,4,6,5,5])  y = Transpose<perm=[0,2,1,3,4]>(r))");
  c.with("pads=[0,", "pads=[1,").declines("depth");
  c.with("6,3,1,3,3", "6,3,2,3,3").does_not_match();
}

TEST(HtpSpellings, PutsAnInnerNormBetweenTransposes) {
  const RuleCase c{"transpose-norm", R"(g (f32[2,3,4] x) => (y) {
    c = ReduceMean(x, [1])  d = Sub(x, c)  q = Mul(d, d)  v = ReduceMean(q, [1])  e = Add(v, 0.25)  r = Sqrt(e)  y = Div(d, r) })"};
  c.at_opset(kOpset).becomes(R"(t = Transpose<perm=[0,2,1]>(x)  n = LayerNormalization<epsilon=0.25>(t, f32[3]{1,1,1})
                                y = Transpose<perm=[0,2,1]>(n))");
  c.with("(q, [1])", "(q, [0,1])").declines("one axis");
}

TEST(HtpAccuracy, KeepsTheActivationsValues) {
  for (const char* node : {"Gelu(x)", R"(Gelu<approximate="tanh">(x))", "Erf(x)", "Softplus(x)", "Mish(x)"}) {
    const ParsedModel parsed = testing::parse(format("g (f32[2001] x) => (y) {{ y = {} }}", node), kOpset);
    std::vector<double> ramp{-6e4, 6e4};
    while (ramp.size() < 2001) ramp.push_back(static_cast<double>(ramp.size()) / 80 - 12);
    const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {2001}, ramp)}};
    const auto run = [&] {
      return RuntimeSession::open_bytes(testing::to_onnx(*parsed.model), literal_session()).run(feed)[0].to_doubles();
    };
    const std::vector<double> exact = run();
    EXPECT_TRUE(Rewriter(*parsed.model, {}).run(accuracy_rules()));
    const std::vector<double> respelled = run();
    for (size_t i = 0; i < ramp.size(); ++i) ASSERT_NEAR(respelled[i], exact[i], 1e-5) << node << " at " << ramp[i];
  }
}

TEST(HtpIntegers, TrustsOnlyRangesThatAreProved) {
  const auto fits = [](const std::string& statements) {
    const ParsedModel parsed =
        testing::parse(format("g (i64[4] x, u8[4] b) => (y, t) {{ w = f32[9,2]{{...}}  {} }}", statements));
    return IntegerRanges().fits_32_bits(*parsed.model->graph().outputs().front());
  };
  EXPECT_FALSE(fits("y = Add(x, 1)  t = Neg(w)"));
  EXPECT_TRUE(fits("y = Add(x, 1)  t = Gather(w, x)"));
  EXPECT_TRUE(fits("c = Cast<to=7>(b)  y = Mul(c, 8000000)  t = Neg(w)"));
  EXPECT_FALSE(fits("c = Cast<to=7>(b)  y = Mul(c, 9000000)  t = Neg(w)"));
}

}  // namespace
}  // namespace cleave::htp
