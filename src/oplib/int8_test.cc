// The 8-bit kernels. Their bodies round as they do, so the two agree as closely as floats do.
#include <cmath>
#include <random>

#include "operators/convolution/convolution.h"
#include "operators/linear/linear.h"
#include "rewrite/rewriter.h"
#include "targets/cpu/int8_layers.h"
#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

// The rough GELU and SiLU.
constexpr double kRough = 3e-4;

ChannelStatistics uneven_statistics(int64_t channels) {
  ChannelStatistics statistics;
  for (int64_t channel = 0; channel < channels; ++channel) {
    statistics.mean.push_back(static_cast<double>(channel % 5 - 2) / 400);
    statistics.deviation.push_back(static_cast<double>(1 + channel % 3));
  }
  return statistics;
}

Rules quantising(const std::function<ChannelStatistics(int64_t channels)>& statistics = uneven_statistics) {
  const auto quantise = [=](const Node& root, Patch& patch) {
    if (const std::string reason = why_no_int8(root); !reason.empty()) return decline("{}", reason);
    const RotatedLayer layer(root, statistics(root.input(0)->dim(-1).value()));
    return patch.replace(root, add_rotated_layer(patch, root, int8_weights(layer)));
  };
  return {{"quantise", "", {&op::Linear, &op::Convolution}, quantise, RuleKind::kQuantisation, /*may_grow_file=*/true}};
}

// In `operands`, W stands for a matrix of weights.
std::string linear_graph(int64_t k, int64_t columns, std::string operands, std::string_view activation = "none") {
  operands = replaced(operands, "W", format("f32[{},{},16]{{...}}", (columns + 15) / 16, k));
  return format(R"(g (f32[M,{0}] x, f32[{1}] b, f32[M,{1}] r) => (y) {{
    y = ai.cleave.Linear<channels={1}, activation="{3}">({2}) }})",
                k, columns, operands, activation);
}

KernelCase linear(int64_t k, int64_t columns, const std::string& operands, std::string_view activation = "none") {
  return KernelCase(linear_graph(k, columns, operands, activation)).rewritten_by(quantising());
}

std::string convolution_graph(int64_t inputs, int64_t outputs, int64_t side, std::string_view attributes) {
  return format(R"(g (f32[N,H,W,{0}] x) => (y) {{
    y = ai.cleave.Convolution<channels={1}, kernel_shape=[{2},{2}], {3}>(x, f32[{4},{2},{2},{0},16]{{...}}, f32[{1}]{{...}}) }})",
                inputs, outputs, side, attributes, (outputs + 15) / 16);
}

KernelCase convolution(int64_t inputs, int64_t outputs, int64_t side, std::string_view attributes) {
  return KernelCase(convolution_graph(inputs, outputs, side, attributes)).rewritten_by(quantising());
}

TEST(Int8Kernels, LinearCoversEveryShapeOfTile) {
  for (const int64_t rows : {1, 2, 5, 7, 16, 17, 33}) {
    for (const int64_t columns : {32, 48, 70, 80})
      linear(64, columns, "x, W, b, r", "relu").matches_body({{"M", rows}});
  }
  for (const int64_t rows : {1, 17, 40}) linear(192, 112, "x, W, b, r").off_tiles().matches_body({{"M", rows}});
}

TEST(Int8Kernels, LinearPadsKToWholeBlocks) {
  for (const int64_t k : {48, 65, 96, 128, 160, 257}) linear(k, 32, "x, W").matches_body({{"M", 9}});
  linear(64, 32, "x, W").matches_body({{"M", 0}});
}

TEST(Int8Kernels, LinearSplitsLargeProductsIntoBlocks) {
  linear(20'000, 40, "x, W, b, r", "relu").matches_body({{"M", 37}});
  linear(384, 2100, "x, W, b").matches_body({{"M", 50}});
  linear(64, 32, "x, W, _, r").matches_body({{"M", 1100}});
}

TEST(Int8Kernels, LinearGates) {
  linear(64, 40, "x, W, b, r, W, b", "gelu").within(kRough).matches_body({{"M", 11}});
  linear(300, 210, "x, W, _, _, W", "relu").matches_body({{"M", 35}});
  linear(20'000, 90, "x, W, b, _, W", "relu").matches_body({{"M", 33}});
}

TEST(Int8Kernels, ConvolutionSlidesAnyWindow) {
  const Sizes sizes{{"N", 2}, {"H", 7}, {"W", 9}};
  // Each pixel is rotated once, each patch is, and a patch is one pixel.
  for (const int64_t inputs : {64, 96, 10}) {
    convolution(inputs, 40, 3, R"(pads=[1,1,1,1], activation="relu")").matches_body(sizes);
    convolution(inputs, 32, 3, "pads=[2,0,1,3], strides=[2,3], dilations=[2,1]").matches_body(sizes);
    convolution(inputs, 32, 3, "pads=[1,1,1,1], upsample=2").matches_body(sizes);
  }
  convolution(80, 32, 1, "strides=[2,2], pads=[1,0,0,1]").matches_body(sizes);
  convolution(128, 32, 1, "upsample=1").matches_body(sizes);
  convolution(64, 32, 3, "pads=[1,1,1,1]").matches_body({{"N", 0}, {"H", 3}, {"W", 3}});
}

TEST(Int8Kernels, ConvolutionCutsKInsideATap) {
  convolution(2080, 32, 3, "pads=[1,1,1,1]").matches_body({{"N", 1}, {"H", 6}, {"W", 6}});
}

TEST(Int8Kernels, ConvolutionTakesOneAxis) {
  KernelCase(R"(g (f32[2,21,32] x) => (y) {
    y = ai.cleave.Convolution<channels=32, kernel_shape=[5], pads=[4,4], dilations=[2]>(x, f32[2,5,32,16]{...}) })")
      .rewritten_by(quantising())
      .matches_body();
}

// The body's normalisation differs from the kernel's by a rounding error, which may move a few integers by one.
TEST(Int8Kernels, ConvolutionNormalisesBeforeItPads) {
  KernelCase(R"(g (f32[2,5,6,64] x, f32[64] gain, f32[64] shift) => (y) {
    y = ai.cleave.Convolution<channels=32, kernel_shape=[3,3], pads=[1,1,1,1], norm_groups=4, norm_activation="swish">(
        x, f32[2,3,3,64,16]{...}, _, _, gain, shift) })")
      .rewritten_by(quantising())
      .within(2e-3)
      .matches_body();
}

Tensor noise_with(const Ints& shape, const std::map<size_t, double>& entries) {
  std::minstd_rand random(1);
  std::normal_distribution<double> normal;
  std::vector<double> elements(product(shape));
  for (double& element : elements) element = normal(random);
  for (const auto& [index, value] : entries) elements[index] = value;
  return Tensor::of_doubles(DType::kF32, shape, elements);
}

// The results of the float layer, and then of its 8-bit form on each instruction set.
std::vector<Tensor> results_of(const std::string& graph, const Feed& feed, const Rules& rules = quantising()) {
  const ParsedModel parsed = parse(graph);
  std::vector<Tensor> results{open_with_kernels(to_onnx(*parsed.model), "portable", 1).run(feed).front()};
  EXPECT_TRUE(Rewriter(*parsed.model, {}).run(rules, Legality::kDecomposable));
  for (const std::string& name : instruction_sets())
    results.push_back(open_with_kernels(to_onnx(*parsed.model), name, 2).run(feed).front());
  return results;
}

Feed linear_feed(const Tensor& x) {
  return {{"x", x}, {"b", noise_with({32}, {})}, {"r", noise_with({x.shape()[0], 32}, {})}};
}

TEST(Int8Kernels, StayNearTheFloatLayer) {
  const auto expect_near = [](const std::vector<Tensor>& results) {
    for (const Tensor& result : results) EXPECT_TRUE(compare(results.front(), result).within(0.03));
    EXPECT_NE(results.front(), results.back());
  };
  expect_near(results_of(linear_graph(200, 32, "x, W, b"), linear_feed(noise_with({20, 200}, {}))));
  for (const int64_t inputs : {7, 96})
    expect_near(
        results_of(convolution_graph(inputs, 32, 3, "pads=[1,1,1,1]"), {{"x", noise_with({1, 4, 5, inputs}, {})}}));
}

// A byte for each of the other channels would hold nothing beside this one.
TEST(Int8Kernels, AHugeConstantChannelCostsNothing) {
  constexpr double kHuge = 3000;
  std::map<size_t, double> huge;
  for (size_t row = 0; row < 20; ++row) huge[row * 64 + 9] = kHuge;
  const auto statistics = [&](int64_t channels) {
    ChannelStatistics found{std::vector(channels, 0.0), std::vector(channels, 1.0)};
    found.mean[9] = kHuge;
    return found;
  };
  const auto results =
      results_of(linear_graph(64, 32, "x, W"), linear_feed(noise_with({20, 64}, huge)), quantising(statistics));
  for (const Tensor& result : results) EXPECT_TRUE(compare(results.front(), result).within(1e-4));
}

TEST(Int8Kernels, GiveTheSameBitsOnEveryInstructionSetThatFusesMultiplyAndAdd) {
  const auto results = results_of(linear_graph(5000, 32, "x, W, b, r"), linear_feed(noise_with({40, 5000}, {})));
  for (size_t i = 0; i < instruction_sets().size(); ++i) {
    if (instruction_sets()[i] == "portable") continue;
    EXPECT_EQ(results[i + 1], results[1]) << instruction_sets()[i];
  }
}

TEST(Int8Kernels, TakeRowsOfZerosAndOfExtremeMagnitudes) {
  const auto centred = [](int64_t channels) {
    return ChannelStatistics{std::vector(channels, 0.0), std::vector(channels, 1.0)};
  };
  for (const double factor : {0.0, 1e-25, 1e30}) {
    std::vector<double> x = noise_with({9, 64}, {}).to_doubles();
    for (double& element : x) element *= factor;
    const auto results = results_of(linear_graph(64, 32, "x, W"),
                                    linear_feed(Tensor::of_doubles(DType::kF32, {9, 64}, x)), quantising(centred));
    for (const Tensor& result : results) EXPECT_TRUE(compare(results.front(), result).within(0.03)) << factor;
  }
}

TEST(Int8Kernels, AnInfinityOrNaNMakesNaNOfTheOutputsThatReadItAndOfNoOthers) {
  for (const double special : {HUGE_VAL, -HUGE_VAL, std::nan("")}) {
    const auto expect_same_places = [&](const std::vector<Tensor>& results) {
      const std::vector<double> floats = results.front().to_doubles();
      for (const Tensor& result : std::span(results).subspan(1)) {
        EXPECT_TRUE(std::ranges::equal(floats, result.to_doubles(), [](double exact, double rounded) {
          return std::isfinite(exact) ? std::isfinite(rounded) : std::isnan(rounded);
        })) << special;
      }
    };
    const Tensor rows = noise_with({20, 256}, {{700, special}});
    const Tensor image = noise_with({2, 6, 6, 64}, {{64 * 14 + 3, special}});
    expect_same_places(results_of(linear_graph(256, 32, "x, W, b"), linear_feed(rows)));
    expect_same_places(results_of(convolution_graph(64, 32, 3, "pads=[1,1,1,1]"), {{"x", image}}));
    linear(256, 32, "x, W, b", "relu").given({{"x", rows}}).matches_body({{"M", 20}});
    convolution(64, 32, 3, "pads=[1,1,1,1]").given({{"x", image}}).matches_body({{"N", 2}, {"H", 6}, {"W", 6}});
  }
}

// Weights for 32 outputs, with their scales and sums. `element` gives those before the padding.
Feed byte_weights(int64_t k, const std::function<int64_t()>& element) {
  const int64_t lines = (k + 63) / 64 * 16;
  Ints weights;
  Ints sums(32);
  for (int64_t index = 0; index < 2 * lines * 64; ++index) {
    const int64_t row = index / 64 % lines * 4 + index % 4;
    weights.push_back(row < k ? element() : 0);
    sums[index / 64 / lines * 16 + index / 4 % 16] += weights.back();
  }
  return {{"w", Tensor::of_ints(DType::kI8, {2, lines, 16, 4}, weights)},
          {"s", Tensor::filled(DType::kF32, {2, 16}, 0.01)},
          {"sums", Tensor::of_ints(DType::kI32, {2, 16}, sums)}};
}

KernelCase on_bytes(std::string_view input, std::string_view call, int64_t k, const std::function<int64_t()>& element) {
  const Feed weights = byte_weights(k, element);
  return KernelCase(
             format("g ({} x, i8{} w, f32[2,16] s, i32[2,16] sums) => (y) {{ y = {}(x, w, _, _, _, _, _, s, sums) }}",
                    input, to_string(weights.at("w").shape()), call))
      .given(weights);
}

TEST(Int8Kernels, QuantiseAsQuantizeLinearAndDynamicQuantizeLinearDo) {
  std::minstd_rand random(1);
  const auto any_byte = [&] { return static_cast<int64_t>(random() % 256) - 128; };
  for (const std::string_view quantiser : {R"(quantiser="dynamic")", R"(quantiser="static", input_scale=0.02)",
                                           R"(quantiser="static", input_scale=0.02, input_zero_point=201)"}) {
    const std::string product = format("ai.cleave.LinearInt8<channels=32, {}>", quantiser);
    for (const int64_t rows : {1, 19}) on_bytes("f32[M,70]", product, 70, any_byte).matches_body({{"M", rows}});
    const std::string window =
        format("ai.cleave.ConvolutionInt8<channels=32, kernel_shape=[3,3], pads=[1,1,1,1], {}>", quantiser);
    on_bytes("f32[2,5,4,3]", window, 27, any_byte).matches_body();
    on_bytes("f32[2,5,4,40]", window, 360, any_byte).matches_body();
  }
}

// Without VNNI, two such products would saturate the 16 bits that AVX2 adds them in.
TEST(Int8Kernels, NoSumSaturatesOrOverflows) {
  constexpr int64_t kLongest = abi::int8::kLargestK;
  const std::string_view product = R"(ai.cleave.LinearInt8<channels=32, quantiser="static", input_scale=0.001>)";
  Feed feed = byte_weights(kLongest, [] { return -128; });
  feed.emplace("x", Tensor::filled(DType::kF32, {9, kLongest}, 1));
  on_bytes(format("f32[9,{}]", kLongest), product, kLongest, [] { return -128; }).given(feed).matches_body();
}

}  // namespace
}  // namespace cleave::testing
