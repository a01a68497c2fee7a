// A rounding error in one convolution moves a few bytes of the next by one, so chains agree less closely than one
// layer.
#include <cmath>

#include "operators/convolution/convolution.h"
#include "operators/rounded_convolution/rounded_convolution.h"
#include "rewrite/rewriter.h"
#include "targets/cpu/int8_layers.h"
#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

constexpr double kWithMovedBytes = 1e-2;

// The centre is not 0, so that the padding is not either.
Rules rounding_each_pixel() {
  const auto quantise = [](const Node& root, Patch& patch) {
    const int64_t channels = root.input(0)->dim(-1).value();
    ChannelStatistics statistics{std::vector(channels, 0.004), std::vector(channels, 1.0)};
    statistics.deviation.front() = 3;
    StoredWeights weights = int8_weights(RotatedLayer(root, statistics));
    weights.rounds_pixels = channels % 64 == 0;
    return patch.replace(root, add_rotated_layer(patch, root, weights));
  };
  return {{"quantise", "", {&op::Convolution}, quantise, RuleKind::kQuantisation, /*may_grow_file=*/true}};
}

std::string conv_call(int64_t inputs, int64_t outputs, int64_t side, std::string_view operand,
                      std::string_view more = "", std::string_view residual = "") {
  return format(
      "ai.cleave.Convolution<channels={1}, kernel_shape=[{2},{2}]{4}>({3}, f32[{5},{2},{2},{0},16]{{...}}, "
      "f32[{1}]{{...}}{6})",
      inputs, outputs, side, operand, more, (outputs + 15) / 16, residual);
}

constexpr std::string_view kPadded = R"(, pads=[1,1,1,1], activation="relu")";

// Two residual blocks, and a second reader of the first one's result.
std::string two_blocks(int64_t narrow, int64_t wide) {
  return format("g (f32[N,H,W,{}] x) => (y, z) {{ a = {}  b = {}  c = {}  d = {}  y = {}  z = {} }}", wide,
                conv_call(wide, narrow, 1, "x"), conv_call(narrow, narrow, 3, "a", kPadded),
                conv_call(narrow, wide, 1, "b", "", ", x"), conv_call(wide, narrow, 1, "c"),
                conv_call(narrow, wide, 3, "d", kPadded, ", c"), conv_call(wide, 40, 1, "c", ", strides=[2,2]"));
}

TEST(Int8RoundedConvolution, RescalesThePixelsOfAnyWindow) {
  for (const std::string_view window : {kPadded, std::string_view(", pads=[2,0,1,3], strides=[2,3], dilations=[2,1]"),
                                        std::string_view(", pads=[1,1,1,1], upsample=2")}) {
    for (const int64_t inputs : {64, 384}) {
      KernelCase(format("g (f32[2,7,9,{}] x) => (y) {{ y = {} }}", inputs, conv_call(inputs, 40, 3, "x", window)))
          .rewritten_by(rounding_each_pixel())
          .matches_body();
    }
  }
}

TEST(Int8RoundedConvolution, CutsKInsideATap) {
  KernelCase(format("g (f32[1,6,6,2112] x) => (y) {{ y = {} }}", conv_call(2112, 32, 3, "x", kPadded)))
      .rewritten_by(rounding_each_pixel())
      .matches_body();
}

TEST(Int8RoundedConvolution, ChainsMatchTheirBodies) {
  const KernelCase chain = KernelCase(two_blocks(64, 128))
                               .rewritten_by(concatenate({rounding_each_pixel(), rounded_convolution_rules()}))
                               .within(kWithMovedBytes);
  chain.matches_body({{"N", 2}, {"H", 5}, {"W", 7}});
  chain.matches_body({{"N", 0}, {"H", 3}, {"W", 3}});
}

std::vector<std::string> operators_of(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph) names.push_back(format("{} {}", node.op().name, node.output_count()));
  return names;
}

// The shapes make a task round its own rows in one pass or in several, or leave that to a second step.
TEST(Int8RoundedConvolution, PassingBytesChangesNoBit) {
  for (const auto& [narrow, wide, side] : {std::array<int64_t, 3>{64, 128, 21}, {128, 512, 2}, {320, 1024, 9}}) {
    const ParsedModel parsed = parse(two_blocks(narrow, wide));
    ASSERT_TRUE(Rewriter(*parsed.model, {}).run(rounding_each_pixel(), Legality::kDecomposable));
    const std::string apart = to_onnx(*parsed.model);
    ASSERT_TRUE(Rewriter(*parsed.model, {}).run(rounded_convolution_rules(), Legality::kDecomposable));
    EXPECT_EQ(
        operators_of(parsed.model->graph()),
        (std::vector<std::string>{"ConvolutionToBytes 2", "ConvolutionBetweenBytes 2", "ConvolutionBetweenBytes 3",
                                  "ConvolutionBetweenBytes 2", "ConvolutionFromBytes 1", "ConvolutionInt8 1"}));
    const Feed feed = make_feed(parsed.model->graph(), {.sizes = {{"N", 1}, {"H", side}, {"W", side}}});
    for (const std::string& name : instruction_sets()) {
      EXPECT_EQ(open_with_kernels(to_onnx(*parsed.model), name, 2).run(feed),
                open_with_kernels(apart, name, 2).run(feed))
          << name << " with " << wide << " channels";
    }
  }
}

TEST(Int8RoundedConvolution, AnInfinityOrNaNReachesOnlyTheOutputsThatReadIt) {
  for (const double special : {HUGE_VAL, std::nan("")}) {
    std::vector<double> x(36 * 64, 0.5);
    x[64 * 14 + 3] = special;
    const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, 6, 6, 64}, x)}};
    const ParsedModel parsed =
        parse(format("g (f32[1,6,6,64] x) => (y) {{ a = {}  y = {} }}", conv_call(64, 256, 1, "x"),
                     conv_call(256, 32, 3, "a", ", pads=[1,1,1,1]")));
    Rewriter(*parsed.model, {})
        .run(concatenate({rounding_each_pixel(), rounded_convolution_rules()}), Legality::kDecomposable);
    const std::string file = to_onnx(*parsed.model);
    std::vector<Tensor> results{RuntimeSession::open_bytes(file, {.optimise = false}).run(feed).front()};
    for (const std::string& name : instruction_sets())
      results.push_back(open_with_kernels(file, name, 2).run(feed).front());
    for (const Tensor& result : results)
      EXPECT_EQ(std::ranges::count_if(result.to_doubles(), [](double y) { return std::isnan(y); }), 9 * 32);
  }
}

}  // namespace
}  // namespace cleave::testing
