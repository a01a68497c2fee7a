// The kernels on the matrix tiles, against the operators' bodies.
#include <cmath>
#include <random>

#include "targets/cpu/cpu.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

// Of one layer, relative to its largest output. See docs/amx.md.
constexpr double kBf16x3 = 2e-5;
constexpr double kInt8x3 = 1e-3;
constexpr double kRoughAttention = 5e-3;

Tensor noise(const Ints& shape, double spread = 1) {
  std::minstd_rand random(product(shape));
  std::normal_distribution<double> normal(0, spread);
  std::vector<double> elements(product(shape));
  for (double& element : elements) element = normal(random);
  return Tensor::of_doubles(DType::kF32, shape, elements);
}

Tensor with_element(const Tensor& tensor, int64_t index, double value) {
  std::vector<double> elements = tensor.to_doubles();
  elements[index] = value;
  return Tensor::of_doubles(DType::kF32, tensor.shape(), elements);
}

// One node with constant weights, as floats and as the integers that `--precision fast` makes of them.
class Layer {
 public:
  explicit Layer(std::string graph) : graph_(std::move(graph)) {}

  void matches_body(const Sizes& sizes, KernelCase::Place place = KernelCase::Place::current()) const {
    floats().on_tiles().matches_body(sizes, place);
    integers().on_tiles().matches_body(sizes, place);
  }

  KernelCase floats() const { return KernelCase(graph_).within(kBf16x3); }
  KernelCase integers() const { return KernelCase(graph_).rewritten_by(int16_rules()).within(kInt8x3); }

 private:
  std::string graph_;
};

// In `operands`, W stands for a tensor of weights.
Layer linear(int64_t depth, int64_t columns, const std::string& operands, std::string_view activation = "none") {
  return Layer(format(R"(
    g (f32[M,{0}] x, f32[{1}] b, f32[M,{1}] r, f32[{1}] gb) => (y) {{
      y = ai.cleave.Linear<channels={1}, activation="{3}", tiles=1>({2})
    }})",
                      depth, columns,
                      replaced(operands, "W", format("f32[{},{},16]{{...}}", (columns + 15) / 16, depth)), activation));
}

TEST(TileKernels, LinearCoversEveryEdge) {
  for (const int64_t rows : {1, 16, 17, 48, 70}) {
    for (const int64_t columns : {32, 37, 48, 90})
      linear(70, columns, "x, W, b, r", "relu").matches_body({{"M", rows}});
  }
  for (const int64_t depth : {1, 15, 17, 32, 33}) linear(depth, 3, "x, W").floats().on_tiles().matches_body({{"M", 5}});
  for (const int64_t depth : {48, 64, 66, 94, 98}) linear(depth, 33, "x, W, b").matches_body({{"M", 5}});
}

TEST(TileKernels, LinearCutsLargeProductsIntoBlocks) {
  // K in several chunks, and in several blocks.
  linear(1700, 70, "x, W, b, r", "relu").matches_body({{"M", 40}});
  linear(14'002, 40, "x, W, b, r", "relu").matches_body({{"M", 20}});
  // Many blocks of rows that share their split weights, and rows that are split once for many tasks.
  linear(66, 40, "x, W, _, r").matches_body({{"M", 1100}});
  linear(3400, 3100, "x, W").floats().on_tiles().matches_body({{"M", 1}});
}

TEST(TileKernels, LinearActivatesAndGates) {
  linear(50, 70, "x, W, b, r", "gelu").matches_body({{"M", 45}});
  linear(50, 40, "x, W, b, r, W, gb", "gelu").matches_body({{"M", 45}});
  linear(14'002, 33, "x, W, _, _, W", "relu").matches_body({{"M", 18}});
}

Layer convolution(int64_t inputs, int64_t outputs, std::string_view taps, std::string_view settings,
                  std::string_view more_operands = "b") {
  return Layer(format(R"(
    g (f32[N,H,W,{0}] x, f32[{1}] b, f32[N,H,W,{1}] r, f32[{0}] gain, f32[{0}] shift) => (y) {{
      y = ai.cleave.Convolution<channels={1}, kernel_shape=[{3}], tiles=1, {4}>(x, f32[{2},{3},{0},16]{{...}}, {5})
    }})",
                      inputs, outputs, (outputs + 15) / 16, taps, settings, more_operands));
}

Sizes images(int64_t batch, int64_t height, int64_t width) { return {{"N", batch}, {"H", height}, {"W", width}}; }

TEST(TileKernels, ConvolutionSlidesAnyWindow) {
  const Layer padded = convolution(34, 33, "3,3", R"(pads=[1,1,1,1], activation="relu")", "b, r");
  for (const Sizes& sizes : {images(1, 1, 1), images(3, 7, 7), images(1, 5, 16), images(1, 19, 53), images(9, 9, 8)})
    padded.matches_body(sizes);
  convolution(64, 32, "3,3", "strides=[2,2], pads=[1,1,1,1]").matches_body(images(2, 15, 38));
  convolution(40, 32, "5,4", "strides=[3,2], dilations=[2,1], pads=[0,4,7,1]").matches_body(images(2, 21, 18));
  convolution(40, 32, "3,3", "dilations=[2,3], pads=[9,0,9,0]").matches_body(images(1, 4, 30));
  convolution(48, 40, "1,7", "pads=[0,3,0,3]").matches_body(images(2, 1, 700));
}

TEST(TileKernels, ConvolutionGathersWhereWindowsHardlyOverlap) {
  convolution(4, 40, "7,7", "strides=[2,2], pads=[3,3,3,3]").matches_body(images(2, 17, 13));
  convolution(50, 40, "1,1", "strides=[2,2]").matches_body(images(2, 9, 8));
  convolution(32, 32, "3,3", "dilations=[12,12], pads=[12,12,12,12]").matches_body(images(1, 9, 9));
}

TEST(TileKernels, ConvolutionCutsItsChannelsIntoBlocks) {
  convolution(1300, 32, "3,3", "pads=[1,1,1,1]", "b, r").matches_body(images(1, 13, 13));
}

TEST(TileKernels, WideConvolutionsGoByWinogradDownTheRows) {
  const auto matches = [](const Layer& layer, const Sizes& sizes) {
    layer.floats().within(2 * kBf16x3).on_tiles().matches_body(sizes);
    layer.integers().within(2 * kInt8x3).on_tiles().matches_body(sizes);
  };
  matches(convolution(130, 133, "3,3", R"(pads=[1,1,1,1], activation="relu")", "b, r"), images(2, 5, 35));
  matches(convolution(128, 128, "3,3", R"(pads=[0,2,1,0], activation="gelu")"), images(1, 38, 3));
  // The channels are cut into blocks.
  matches(convolution(900, 128, "3,3", R"(pads=[1,1,1,1], norm_groups=3, norm_epsilon=1e-5, norm_activation="relu")",
                      "b, r, gain, shift"),
          images(1, 6, 4));
  const Tensor spoilt = with_element(noise({1, 6, 6, 128}), 777, HUGE_VAL);
  const Layer plain = convolution(128, 128, "3,3", R"(pads=[1,1,1,1], activation="relu")");
  plain.floats().given({{"x", spoilt}}).off_tiles().matches_body(images(1, 6, 6));
}

TEST(TileKernels, ConvolutionNormalisesAndUpsamples) {
  const std::string norm = R"(norm_groups=3, norm_epsilon=1e-5, norm_activation="swish", norm_activation_alpha=1.0)";
  convolution(36, 32, "3,3", "pads=[1,1,1,1], " + norm, "b, r, gain, shift").matches_body(images(3, 6, 9));
  const Layer upsampling = convolution(36, 40, "3,3", "pads=[1,1,1,1], upsample=2, " + norm, "b, _, gain, shift");
  // The first is too small to go by phases.
  for (const Sizes& sizes : {images(2, 3, 5), images(7, 6, 7), images(1, 6, 51)}) upsampling.matches_body(sizes);
  convolution(36, 32, "3,3", "pads=[0,1,2,1], upsample=2").matches_body(images(1, 16, 17));
}

TEST(TileKernels, MultipliesBatchesOfMatrices) {
  const KernelCase c(R"(g (f32[K,B,M] a, f32[B,N,K] b) => (y) {
    y = ai.cleave.TransposedMatMul<left_perm=[1,2,0], right_perm=[0,2,1], output_perm=[1,0,2], tiles=1>(a, b) })");
  for (const KernelCase& turned : {c, c.with("[1,0,2]", "[0,2,1]")}) {
    turned.within(kBf16x3).on_tiles().matches_body({{"B", 3}, {"M", 101}, {"K", 70}, {"N", 45}});
    turned.within(kBf16x3).on_tiles().matches_body({{"B", 2}, {"M", 7}, {"K", 3}, {"N", 5}});
  }
}

// Three heads of queries share one of keys.
KernelCase attention(int head_size, int value_size, std::string_view operands = "q, k, v") {
  return KernelCase(format(R"(
    g (f32[B,S,{0}] q, f32[B,L,{1}] k, f32[B,L,{2}] v, f32[S,L] bias, bool[B,3,1,L] mask) => (y) {{
      keep = Cast<to=f32>(mask)
      y = ai.cleave.Attention<heads=3, kv_heads=1, head_size={1}, value_size={2}, scale=0.002, fill=-30.0,
                              zero_undefined_rows=0, tiles=1>({3})
    }})",
                           3 * head_size, head_size, value_size, operands))
      .within(kBf16x3);
}

void attends(const KernelCase& c, const Sizes& sizes, KernelCase::Place place = KernelCase::Place::current()) {
  c.on_tiles().matches_body(sizes, place);
  c.with("tiles=1", "tiles=1, int16=1").within(kRoughAttention).on_tiles().matches_body(sizes, place);
}

TEST(TileKernels, AttentionCoversEveryEdge) {
  for (const int size : {7, 40, 64, 80}) attends(attention(size, size), {{"B", 1}, {"S", 53}, {"L", 77}});
  for (const auto& [queries, keys] : {std::pair{1, 2}, {16, 128}, {33, 17}, {5, 401}, {270, 130}})
    attends(attention(13, 35), {{"B", 2}, {"S", queries}, {"L", keys}});
  // So many heads that each task splits its own keys.
  attends(attention(13, 35, "q, k, v, bias, keep"), {{"B", 300}, {"S", 3}, {"L", 9}});
}

TEST(TileKernels, AttentionRescalesWhenLaterKeysScoreHigher) {
  std::vector<double> ramp;
  for (int i = 0; i < 40 * 700; ++i) ramp.push_back(i % 700 * (i / 700 % 5) * 0.04);
  attends(attention(8, 8, "q, k, v, bias").given({{"bias", Tensor::of_doubles(DType::kF32, {40, 700}, ramp)}}),
          {{"B", 1}, {"S", 40}, {"L", 700}});
}

// Each query sees a window of keys that ends 200 after its own place. `blind` sees none.
Tensor sliding_mask(double hidden, int blind) {
  std::vector<double> bias;
  for (int query = 0; query < 100; ++query) {
    for (int key = 0; key < 300; ++key)
      bias.push_back(query != blind && key <= query + 200 && key > query + 70 ? 0 : hidden);
  }
  return Tensor::of_doubles(DType::kF32, {100, 300}, bias);
}

TEST(TileKernels, AttentionSkipsHiddenKeys) {
  const Sizes sizes{{"B", 1}, {"S", 100}, {"L", 300}};
  const KernelCase c = attention(24, 20, "q, k, v, bias");
  for (const double hidden : {-HUGE_VAL, double{std::numeric_limits<float>::lowest()}}) {
    for (const int blind : {-1, 40}) attends(c.given({{"bias", sliding_mask(hidden, blind)}}), sizes);
  }
  attends(c.with("rows=0", "rows=1").given({{"bias", sliding_mask(-HUGE_VAL, 40)}}), sizes);
}

TEST(TileKernels, InfinitiesAndNaNBehaveAsInFloats) {
  const Layer dense = linear(64, 32, "x, W, b", "relu");
  const Layer windows = convolution(32, 32, "3,3", R"(pads=[1,1,1,1], activation="relu")");
  for (const double special : {HUGE_VAL, -HUGE_VAL, std::nan(""), 3.4e38}) {
    const auto spoil = [&](const Ints& shape) { return with_element(noise(shape), 777, special); };
    for (const KernelCase& c : {dense.floats(), dense.integers()})
      c.given({{"x", spoil({40, 64})}}).off_tiles().matches_body({{"M", 40}});
    for (const KernelCase& c : {windows.floats(), windows.integers()})
      c.given({{"x", spoil({1, 9, 9, 32})}}).off_tiles().matches_body(images(1, 9, 9));
    attention(32, 32).given({{"v", spoil({1, 40, 32})}}).off_tiles().matches_body({{"B", 1}, {"S", 40}, {"L", 40}});
  }
}

TEST(TileKernels, RoughActivationsKeepTheirLimits) {
  const Tensor residual = with_element(with_element(noise({20, 32}), 3, -HUGE_VAL), 70, -3.4e38);
  const KernelCase gelu = linear(64, 32, "x, W, b, r", "gelu").integers().given({{"r", residual}}).off_tiles();
  gelu.matches_body({{"M", 20}});
  gelu.with(R"("gelu")", R"("swish", activation_alpha=1.0)").matches_body({{"M", 20}});
}

TEST(TileKernels, ExtremeMagnitudesKeepTheirDigits) {
  const KernelCase c("g (f32[20,64] x, f32[2,64,16] w) => (y) { y = ai.cleave.Linear<channels=32, tiles=1>(x, w) }");
  for (const auto& [input, weight] : {std::pair{1e-37, 1e30}, {1e30, 1e-37}, {1.0, 1e-37}, {1e-10, 1e35}})
    c.given({{"x", noise({20, 64}, input)}, {"w", noise({2, 64, 16}, weight)}}).off_tiles().matches_body();
  KernelCase(R"(g (f32[1,32,32] a, f32[1,32,32] b) => (y) {
    y = ai.cleave.TransposedMatMul<left_perm=[0,2,1], right_perm=[0,1,2], output_perm=[0,1,2], tiles=1>(a, b) })")
      .given({{"a", noise({1, 32, 32}, 1e17)}, {"b", noise({1, 32, 32}, 1e-39)}})
      .off_tiles()
      .matches_body();
  c.given({{"w", with_element(noise({2, 64, 16}), 5, HUGE_VAL)}}).off_tiles().matches_body();
  c.given({{"x", noise({20, 64}, 1e-15)}, {"w", noise({2, 64, 16}, 1e20)}}).within(kBf16x3).on_tiles().matches_body();
}

TEST(TileKernels, ANodeWithoutTheAttributeKeepsItsArithmetic) {
  const ParsedModel parsed =
      parse("g (f32[64,64] x) => (y) { y = ai.cleave.Linear<channels=64>(x, f32[4,64,16]{...}) }");
  const std::string file = to_onnx(*parsed.model);
  const Feed feed{{"x", noise({64, 64})}};
  const std::vector<Tensor> on_vectors =
      open_with_kernels(file, "", 1, {{"ai.cleave.tiles", "never"}, {"ai.cleave.pairs", "never"}}).run(feed);
  for (const char* name : {"amx", "amx-emulated"})
    EXPECT_EQ(open_with_kernels(file, name, 1, {{"ai.cleave.tiles", "always"}}).run(feed), on_vectors) << name;
  EXPECT_THROW(open_with_kernels(file, "", 1, {{"ai.cleave.tiles", "sometimes"}}), Error);
}

}  // namespace
}  // namespace cleave::testing
