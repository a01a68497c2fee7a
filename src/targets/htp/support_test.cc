// Holds the table against the provider: what it supports must compile and be right on the simulator, and what it leaves
// out must be refused, crash, or come out wrong.
#include <gtest/gtest.h>

#include "base/output.h"
#include "formats/onnx/onnx.h"
#include "runtime/environment.h"
#include "runtime/plugins.h"
#include "runtime/worker.h"
#include "targets/htp/htp.h"
#include "tensor/compare.h"
#include "testing/models.h"
#include "verify/feeds.h"

namespace cleave::htp {
namespace {

// Unread inputs do no harm.
std::string graph_of(const std::string& statements, const std::string& outputs = "y") {
  return format(
      "g (f32[1,8,8,8] x, f32[1,8,8,8] z, f32[8,8] m, f32[1,2,4,4,4] v, f32[2,2,2,2,2,2] high, f32[0,8] empty, f32[] "
      "s, "
      "f64[8] d, u8[8] bytes, bool[8,8] p, bool[8,8] q, i32[8,8] k, i32[8,8] j) => ({}) {{ {} }}",
      outputs, statements);
}

std::string table_verdict(const std::string& text) {
  const ParsedModel parsed = testing::parse(text, kOpset);
  Support support;
  for (const Node& node : parsed.model->graph()) {
    if (std::string reason = support.why_not(node); !reason.empty()) return reason;
  }
  return "";
}

std::string provider_verdict(const std::string& text) {
  // Well above any rounding of 16 bits, and well below a wrong element.
  constexpr double kLargestError = 0.02;
  try {
    const ParsedModel parsed = testing::parse(text, kOpset);
    Graph& graph = parsed.model->graph();
    for (size_t i = graph.inputs().size(); i-- > 0;) {
      if (graph.inputs()[i]->uses().empty()) graph.remove_input(i);
    }
    const Feed feed = make_feed(graph, {});
    const TemporaryFolder scratch;
    const std::string path = scratch.file("model.onnx");
    onnx_format::write_file(*parsed.model, path);
    const Feed actual = run_in_worker(path, {}, {feed}, 120).front();
    for (const auto& [name, expected] : RuntimeSession::open_file(path, literal_session()).run_named(feed)) {
      const Difference difference = compare(expected, actual.at(name));
      if (!difference.fault.empty() || difference.relative_l2 > kLargestError)
        fail("{}: {}", name, difference.describe());
    }
    return "";
  } catch (const EnvironmentError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

class HtpTable : public ::testing::Test {
 protected:
  void SetUp() override {
    if (htp_plugin_path().empty()) GTEST_SKIP() << "onnxruntime-qnn is not installed";
  }

  // In one graph, since each start of the provider takes time. `$` stands for the case's own number.
  static void expect_supported(const std::vector<std::string>& cases) {
    std::string statements;
    std::string outputs;
    for (size_t i = 0; i < cases.size(); ++i) {
      const std::string text = cases[i].find('$') == std::string::npos ? "y$ = " + cases[i] : cases[i];
      statements += testing::replaced(text, "$", std::to_string(i)) + "\n";
      outputs += format("{}y{}", i > 0 ? ", " : "", i);
    }
    EXPECT_EQ(table_verdict(graph_of(statements, outputs)), "");
    const std::string verdict = provider_verdict(graph_of(statements, outputs));
    if (verdict.empty() || cases.size() == 1) {
      EXPECT_EQ(verdict, "") << statements;
      return;
    }
    // Halves name the culprit, and pass where only a combination fails, which is the planner's to find.
    const auto middle = cases.begin() + std::ssize(cases) / 2;
    expect_supported({cases.begin(), middle});
    expect_supported({middle, cases.end()});
  }
};

TEST_F(HtpTable, SupportedArithmeticIsRight) {
  std::vector<std::string> cases{"a$ = Exp(x)  y$ = Log(a$)",
                                 "a$ = Abs(x)  y$ = Sqrt(a$)",
                                 "a$ = Exp(z)  y$ = Reciprocal(a$)",
                                 "a$ = Sigmoid(x)  y$ = Div(z, a$)",
                                 "a$ = Sigmoid(z)  y$ = Pow(a$, x)",
                                 "a$ = Tanh(x)  y$ = Tan(a$)",
                                 "Clip(x, -0.5, 1)",
                                 "Where(p, m, s)",
                                 "a$ = Ceil(m)  b$ = Floor(m)  c$ = Round(m)  y$ = Sum(a$, b$, c$)"};
  for (const char* name : {"Atan",
                           "Cos",
                           "Elu",
                           "Gelu",
                           "HardSigmoid",
                           "HardSwish",
                           "IsNaN",
                           "LeakyRelu",
                           "LogSoftmax",
                           "LpNormalization",
                           "Mish",
                           "Neg",
                           "Relu",
                           "Selu",
                           "Sign",
                           "Sin",
                           "Softmax",
                           "Softplus",
                           "ThresholdedRelu",
                           "ReduceL2",
                           "ReduceLogSumExp",
                           "ReduceMax",
                           "ReduceMean",
                           "ReduceMin"}) {
    cases.push_back(format("{}(x)", name));
  }
  for (const char* name : {"Add", "Max", "Mean", "Min", "Mul", "PRelu", "Sub", "MatMul"})
    cases.push_back(format("{}(x, z)", name));
  expect_supported(cases);
}

TEST_F(HtpTable, SupportedIntegersAndLogicAreRight) {
  std::vector<std::string> cases{
      "Not(p)",        "Abs(k)",        "Div(k, 3)",         "Mod(k, 3)",         "Cast<to=1>(p)",
      "Cast<to=7>(k)", "Cast<to=1>(j)", "CumSum(k, i64{1})", "ReduceSum(k, [1])", "ArgMax(m)",
      "ArgMin(m)",     "Transpose(k)",  "Where(p, k, j)"};
  for (const char* name : {"And", "Or", "Xor"}) cases.push_back(format("{}(p, q)", name));
  for (const char* name : {"Add", "Mul", "Max", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
    cases.push_back(format("{}(k, j)", name));
  }
  expect_supported(cases);
}

TEST_F(HtpTable, SupportedLayersAndMovesAreRight) {
  expect_supported({
      "w$ = f32[4,8,3,3]{...}  y$ = Conv<dilations=[2,2]>(x, w$)",
      "w$ = f32[8,4,3,3]{...}  y$ = ConvTranspose<strides=[2,2]>(x, w$)",
      "w$ = f32[8,8]{...}  y$ = Gemm<transB=1>(m, w$)",
      "g$ = f32[8]{+...}  y$ = BatchNormalization(x, g$, g$, g$, g$)",
      "g$ = f32[8]{+...}  y$ = InstanceNormalization(x, g$, g$)",
      "g$ = f32[8]{+...}  y$ = GroupNormalization<num_groups=2>(x, g$, g$)",
      "g$ = f32[8]{+...}  y$ = LayerNormalization(x, g$)",
      "g$ = f32[8]{+...}  y$ = RMSNormalization(m, g$)",
      "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
      "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
      "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[0,0,1,1]>(x)",
      "GlobalAveragePool(x)",
      "GlobalMaxPool(x)",
      "LRN<size=3>(x)",
      R"(Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, _, _, [1,8,16,24]))",
      R"(Resize<mode="linear">(x, _, _, [1,8,11,5]))",
      R"(Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, _, _, [1,8,11,5]))",
      "g$ = Slice(z, [0], [2], [3])  y$ = GridSample(x, g$)",
      R"(Pad<mode="reflect">(x, [0,0,1,2,0,0,2,1]))",
      "DepthToSpace<blocksize=2>(x)",
      "SpaceToDepth<blocksize=2>(x)",
      "Concat<axis=1>(x, z)",
      "Slice(x, [-1], [-99], [2], [-2])",
      "y$, b$ = Split<axis=1>(x, [3,5])",
      "y$, b$ = TopK(m, [3])",
      "Gather<axis=1>(x, [-1,0])",
      "GatherElements(m, k)",
      "GatherND(m, i64[2,1]{3,1})",
      "u_$ = Slice(m, [0], [2])  y$ = ScatterND(m, i64[2,1]{3,1}, u_$)",
      "u_$ = Slice(m, [0,0], [1,2])  y$ = ScatterElements(m, i64[1,2]{3,1}, u_$)",
      "a$ = Unsqueeze(m, [0])  b$ = Expand(a$, [2,1,1])  c$ = Tile(b$, [1,2,1])  y$ = Flatten(c$)",
      "Transpose<perm=[0,4,2,3,1]>(v)",
  });
}

TEST_F(HtpTable, WhatIsLeftOutFails) {
  for (const char* statements : {
           "y = Erf(x)",
           "y = Trilu(m)",
           "y = ReduceProd(m, [0])",
           "y = Neg(k)",
           "y = Equal(p, q)",
           "y = Add(d, d)",
           "y = Cast<to=1>(bytes)",
           "y = Cast<to=7>(p)",
           "y = Add(high, high)",
           "y = Relu(empty)",
           "y = Clip(x, s)",
           "y = Gemm<alpha=0.5>(m, m)",
           "g = f32[8,8]{+...}  y = LayerNormalization<axis=2>(x, g)",
           "g = f32[2]{+...}  y = InstanceNormalization(v, g, g)",
           "w = f32[8,4,3,3]{...}  y = ConvTranspose<dilations=[2,2]>(x, w)",
           "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)",
           "g = f32[8]{+...}  r = Reshape(x, [1,16,4,8])  y = RMSNormalization(r, g)",
           "y = MaxPool<kernel_shape=[2,2,2]>(v)",
           "y = AveragePool<kernel_shape=[3,3], pads=[0,0,1,1]>(x)",
           "y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
           R"(y = Pad<mode="edge">(x, [0,0,1,2,0,0,2,1]))",
           R"(y = Pad<mode="wrap">(x, [0,0,1,2,0,0,2,1]))",
           "y = Resize(x, _, f32[4]{1,1,0.5,0.5})",
           R"(y = Resize<mode="linear">(x, _, f32[4]{1,1,1.3,1.3}))",
           "a = Cast<to=7>(k)  b = Add(a, 100000)  y = Mul(b, b)",
       }) {
    EXPECT_NE(table_verdict(graph_of(statements)), "") << statements;
    EXPECT_NE(provider_verdict(graph_of(statements)), "") << statements;
  }
}

}  // namespace
}  // namespace cleave::htp
