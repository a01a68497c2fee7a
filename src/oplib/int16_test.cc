// The 16-bit kernels, against bodies that compute in float32 from the same integer weights.
#include <cmath>
#include <limits>
#include <random>

#include "targets/cpu/cpu.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

constexpr double kDirect = 1e-3;
constexpr double kWinograd = 5e-3;

// Noise whose columns have about half the greatest norm.
Tensor integer_weights(const Ints& shape, uint32_t seed) {
  const auto k = static_cast<double>(product(shape)) / static_cast<double>(shape.front() * 16);
  const auto bound = static_cast<int64_t>(std::min(32767.0, 50'000 / std::sqrt(k)));
  std::minstd_rand random(seed);
  Ints elements(product(shape));
  for (int64_t& element : elements) element = static_cast<int64_t>(random() % (2 * bound + 1)) - bound;
  return Tensor::of_ints(DType::kI16, shape, elements);
}

Tensor some_scales(int64_t panels) {
  std::vector<double> scales;
  for (int64_t i = 0; i < panels * 16; ++i) scales.push_back(static_cast<double>(2 + i % 3) * 1e-5);
  return Tensor::of_doubles(DType::kF32, {panels, 16}, scales);
}

KernelCase linear(int64_t k, int64_t columns, std::string_view operands, std::string_view activation = "none") {
  const int64_t panels = (columns + 15) / 16;
  const Ints shape{panels, k / 2, 16, 2};
  return KernelCase(format(R"(
    g (f32[M,{0}] x, i16{2} w, f32[{1}] b, f32[M,{1}] r, i16{2} gw, f32[{1}] gb, f32[{3},16] s) => (y) {{
      y = ai.cleave.LinearInt16<channels={1}, activation="{5}">({4})
    }})",
                           k, columns, to_string(shape), panels, operands, activation))
      .given({{"w", integer_weights(shape, 1)}, {"gw", integer_weights(shape, 2)}, {"s", some_scales(panels)}})
      .within(kDirect);
}

TEST(Int16Kernels, LinearCoversEveryShapeOfTile) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13}) {
    for (const int64_t columns : {16, 32, 48, 70})
      linear(22, columns, "x, w, b, r, _, _, _, s", "relu").matches_body({{"M", rows}});
  }
}

TEST(Int16Kernels, LinearSplitsLargeProductsIntoBlocks) {
  linear(9002, 80, "x, w, b, r, _, _, _, s", "relu").within(2 * kDirect).matches_body({{"M", 40}});
  linear(66, 2100, "x, w, b, _, _, _, _, s").matches_body({{"M", 50}});
  linear(130, 32, "x, w, _, r, _, _, _, s").matches_body({{"M", 2500}});
  linear(2, 20, "x, w, _, _, _, _, _, s").matches_body({{"M", 0}});
}

TEST(Int16Kernels, LinearSkipsZeros) {
  for (const auto& [k, columns] : {std::pair{128, 16}, {130, 48}, {300, 70}, {256, 96}, {9002, 200}}) {
    std::vector<double> rows(7 * k);
    for (size_t i = 0; i < rows.size(); i += 5 + i % 17) rows[i] = std::sin(i);
    linear(k, columns, "x, w, b, r, _, _, _, s", "relu")
        .given({{"x", Tensor::of_doubles(DType::kF32, {7, k}, rows)},
                {"w", integer_weights({(columns + 15) / 16, k / 2, 16, 2}, 1)},
                {"s", some_scales((columns + 15) / 16)}})
        .matches_body({{"M", 7}});
  }
}

TEST(Int16Kernels, LinearGates) {
  linear(24, 40, "x, w, b, r, gw, gb, s, s", "gelu").matches_body({{"M", 11}});
  linear(300, 1100, "x, w, _, _, gw, _, s, s", "relu").matches_body({{"M", 20}});
}

KernelCase convolution(int64_t inputs, int64_t outputs, int64_t taps, std::string_view settings) {
  const int64_t panels = (outputs + 15) / 16;
  const Ints shape{panels, taps, taps, inputs / 2, 16, 2};
  return KernelCase(format(R"(
    g (f32[N,H,W,{0}] x, i16{2} w, f32[{1}] b, f32[{0}] gain, f32[{3},16] s) => (y) {{
      y = ai.cleave.ConvolutionInt16<channels={1}, kernel_shape=[{4},{4}], {5}>(x, w, b, _, _, _, _, s)
    }})",
                           inputs, outputs, to_string(shape), panels, taps, settings))
      .given({{"w", integer_weights(shape, 1)}, {"s", some_scales(panels)}})
      .within(kDirect);
}

TEST(Int16Kernels, ConvolvesDirectly) {
  convolution(6, 20, 3, "strides=[2,2], pads=[1,1,1,1]").matches_body({{"N", 2}, {"H", 9}, {"W", 7}});
  convolution(50, 130, 1, R"(activation="relu")").matches_body({{"N", 1}, {"H", 5}, {"W", 6}});
  convolution(34, 16, 5, "dilations=[2,1], pads=[4,2,4,2]").matches_body({{"N", 1}, {"H", 6}, {"W", 11}});
}

TEST(Int16Kernels, ConvolvesByWinograd) {
  const std::string padded = "pads=[1,1,1,1]";
  convolution(70, 83, 3, padded).within(kWinograd).matches_body({{"N", 2}, {"H", 21}, {"W", 18}});
  convolution(290, 48, 3, padded).within(kWinograd).matches_body({{"N", 1}, {"H", 19}, {"W", 23}});
  convolution(34, 48, 3, padded).within(kWinograd).matches_body({{"N", 1}, {"H", 131}, {"W", 129}});
  convolution(64, 64, 3, padded + ", upsample=2").within(kWinograd).matches_body({{"N", 1}, {"H", 13}, {"W", 11}});
  convolution(64, 64, 3, padded + R"(, norm_groups=4, norm_epsilon=1e-5, norm_activation="relu")")
      .with("_, _, _, _, s", "_, gain, gain, _, s")
      .within(kWinograd)
      .matches_body({{"N", 2}, {"H", 16}, {"W", 16}});
}

TEST(Int16Kernels, Attends) {
  const KernelCase c(R"(
    g (f32[2,4,S,21] q, f32[2,2,L,21] k, f32[2,2,L,40] v, f32[S,L] bias) => (y) {
      y = ai.cleave.Attention<heads=4, kv_heads=2, head_size=21, value_size=40, scale=0.02, fill=0.0,
                              zero_undefined_rows=0, int16=1>(q, k, v, bias)
    })");
  for (const auto& [queries, keys] : {std::pair{3, 1}, {7, 33}, {50, 601}})
    c.within(kDirect).matches_body({{"S", queries}, {"L", keys}});
}

// Noise, with one infinity.
Tensor with_an_infinity(const Ints& shape) {
  std::minstd_rand random(1);
  std::vector<double> elements(product(shape));
  for (double& element : elements) element = static_cast<double>(random() % 2001) / 1000 - 1;
  elements[elements.size() / 2 + 5] = HUGE_VAL;
  return Tensor::of_doubles(DType::kF32, shape, elements);
}

TEST(Int16Kernels, AnInfinityReachesTheOutputsThatItDoesInFloats) {
  const Tensor weights = Tensor::filled(DType::kI16, {3, 3, 3, 17, 16, 2}, -100);
  convolution(34, 48, 3, R"(pads=[1,1,1,1], activation="relu")")
      .given({{"x", with_an_infinity({1, 21, 21, 34})}, {"w", weights}, {"s", some_scales(3)}})
      .matches_body({{"N", 1}, {"H", 21}, {"W", 21}});
  KernelCase(R"(g (f32[1,2,9,8] q, f32[1,2,9,8] v) => (y) {
    y = ai.cleave.Attention<heads=2, kv_heads=2, head_size=8, value_size=8, scale=0.01, int16=1>(q, q, v) })")
      .given({{"v", with_an_infinity({1, 2, 9, 8})}})
      .matches_body();
}

// x @ w for one row, through the rule and on every instruction set. Each of the 32 columns is `column`.
std::vector<double> quantised_products(const std::vector<double>& row, const std::vector<double>& column) {
  const int64_t k = std::ssize(row);
  const ParsedModel parsed =
      parse(format("g (f32[2,{0}] x, f32[2,{0},16] w) => (y) {{ y = ai.cleave.Linear<channels=32>(x, w) }}", k));
  std::vector<double> weights;
  for (int64_t i = 0; i < 2 * k; ++i) weights.insert(weights.end(), 16, column[i % k]);
  Graph& graph = parsed.model->graph();
  Graph::replace_uses(*graph.inputs()[1],
                      *parsed.model->constant(Tensor::of_doubles(DType::kF32, {2, k, 16}, weights)));
  graph.remove_input(1);
  EXPECT_TRUE(Rewriter(*parsed.model, {}).run(int16_rules(), Legality::kDecomposable));

  std::vector<double> rows = row;
  rows.insert(rows.end(), k, 0);
  std::vector<double> products;
  for (const std::string& name : instruction_sets()) {
    const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {2, k}, rows)}};
    const std::vector<double> y = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed).front().to_doubles();
    EXPECT_EQ(y.back(), 0) << "a row of zeros, beside another, with " << name;
    products.push_back(y.front());
  }
  return products;
}

void expect_products(const std::vector<double>& row, const std::vector<double>& column, double expected,
                     double share = 1e-3) {
  for (const double product : quantised_products(row, column))
    EXPECT_NEAR(product, expected, share * std::abs(expected));
}

// Parallel vectors make Cauchy and Schwarz's bound an equality. An overflow would flip the sign.
TEST(Int16Kernels, NoSumOverflows) {
  for (const int64_t k : {48, 50, 1000, 4094, 40'000}) {
    expect_products(std::vector(k, 3.0), std::vector(k, 0.5), 1.5 * static_cast<double>(k), 5e-3);
    expect_products(std::vector(k, -3.0), std::vector(k, 0.5), -1.5 * static_cast<double>(k), 5e-3);
  }
  std::vector spike(64, 0.0);
  spike[63] = -7;
  expect_products(spike, spike, 49);
}

TEST(Int16Kernels, TakesOutliersAndExtremeMagnitudes) {
  const std::vector ones(64, 1.0);
  std::vector outlier(64, 1.0);
  outlier[5] = 1e4;
  expect_products(outlier, ones, 10'063);
  expect_products(ones, outlier, 10'063);
  expect_products(std::vector(64, 3e38), std::vector(64, 1e-10), 64 * 3e28);
  expect_products(std::vector(64, 1e-25), std::vector(64, 1e20), 64e-5);
  expect_products(ones, std::vector(64, 0.0), 0);
}

TEST(Int16Kernels, AnInfinityOrNaNStaysWhatItIsAndInItsRow) {
  for (const double special : {HUGE_VAL, -HUGE_VAL, std::nan("")}) {
    std::vector row(64, 1.0);
    row[17] = special;
    for (const double product : quantised_products(row, std::vector(64, 1.0)))
      EXPECT_TRUE(std::isnan(special) ? std::isnan(product) : product == special) << product;
  }
}

}  // namespace
}  // namespace cleave::testing
