#include <cmath>
#include <limits>
#include <numbers>

#include "operators/elementwise/elementwise.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

KernelCase fused(const std::string& graph) { return KernelCase(graph).rewritten_by(elementwise_rules()); }

TEST(ElementwiseKernel, BroadcastsEveryWay) {
  const KernelCase c = fused(R"(
    g (f32[N,H,W,C] x, f32[N,1,1,C] by_image, f32[H,W,1] by_pixel, f32[N,1,W,1] apart, f32[1] one) => (y) {
      a = Mul(x, by_image)
      b = Sub(by_pixel, a)
      c = Tanh(b)
      d = Max(c, apart)
      e = Mul(d, one)
      y = Add(e, a)
    })");
  for (const int64_t channels : {1, 3, 16, 70, 1100}) c.matches_body({{"N", 2}, {"H", 5}, {"W", 7}, {"C", channels}});
  c.matches_body({{"N", 1}, {"H", 1}, {"W", 1}, {"C", 9001}});
  c.matches_body({{"N", 3}, {"H", 40}, {"W", 31}, {"C", 5}});
  c.matches_body({{"N", 2}, {"H", 0}, {"W", 3}, {"C", 5}});
}

TEST(ElementwiseKernel, TakesAnOuterProduct) {
  fused("g (f32[R,1] a, f32[C] b) => (y) { p = Mul(a, b)  y = Sin(p) }").matches_body({{"R", 37}, {"C", 45}});
}

const char* const kStandardised = R"(
    g (f32[N,L,C] x, f32[C] gain) => (y) {
      mean = ReduceMean(x, i64[1]{1})
      centred = Sub(x, mean)
      squares = Mul(centred, centred)
      variance = ReduceMean(squares, i64[1]{1})
      safe = Add(variance, 1e-5)
      deviation = Sqrt(safe)
      unit = Div(centred, deviation)
      y = Mul(unit, gain)
    })";

TEST(ElementwiseKernel, ReducesAlongAnyAxis) {
  for (const std::string axis : {"{0}", "{1}", "{2}"}) {
    const KernelCase c = fused(kStandardised).with("{1}", axis).within(2e-5);
    c.matches_body({{"N", 5}, {"L", 9}, {"C", 19}});
    c.matches_body({{"N", 6}, {"L", 700}, {"C", 33}});
    c.matches_body({{"N", 4}, {"L", 5}, {"C", 9000}});
  }
  fused(kStandardised).matches_body({{"N", 1}, {"L", 3000}, {"C", 300}});
  fused(kStandardised).matches_body({{"N", 2}, {"L", 1}, {"C", 4}});
  fused(kStandardised).with("[1]{1}", "[2]{0,2}").matches_body({{"N", 3}, {"L", 7}, {"C", 20}});
}

TEST(ElementwiseKernel, LeavesSizesThatDifferAlongAReducedAxisToSeveralPrograms) {
  const KernelCase c = fused(R"(g (f32[N,L,64] x, f32[N,M,64] other) => (y) {
      mean = ReduceMean(x, i64[1]{1})
      size = Abs(mean)
      y = Sub(other, size) })");
  const Sizes sizes{{"N", 2}, {"L", 9}, {"M", 5}};
  c.matches_body(sizes);
  c.with("y = Sub(other,", "top = ReduceMax(other, i64[1]{1})  y = Sub(top,").matches_body(sizes);
  c.with("y = Sub(other, size)", "d = Sub(other, size)  y = ReduceSum<keepdims=0>(d, i64[1]{1})").matches_body(sizes);
}

TEST(ElementwiseKernel, TakesASoftmaxAlongAMiddleAxis) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> scores{1, -kInfinity, 500, -kInfinity, -kInfinity, 499};
  const Tensor masked = Tensor::of_doubles(DType::kF32, {1, 2, 3}, scores);
  const KernelCase c = fused("g (f32[N,L,C] x) => (y) { y = Softmax<axis=1>(x) }");
  for (const KernelCase& each : {c, c.with("Softmax", "LogSoftmax")}) {
    each.matches_body({{"N", 2}, {"L", 700}, {"C", 33}});
    for (const int64_t columns : {2, 3, 4, 7, 8}) each.matches_body({{"N", 2}, {"L", 301}, {"C", columns}});
    each.matches_body({{"N", 2}, {"L", 0}, {"C", 3}});
    each.given({{"x", masked}}).matches_body({{"N", 1}, {"L", 2}, {"C", 3}});
  }
}

TEST(ElementwiseKernel, EndsInAReduction) {
  const KernelCase c = fused(R"(g (f32[N,L,C] x, f32[N,L,1] mask) => (y) {
      kept = Mul(x, mask)
      shifted = Add(kept, 0.5)
      y = ReduceSum<keepdims=0>(shifted, i64[1]{1}) })");
  for (const std::string reduction :
       {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare"}) {
    for (const std::string axes : {"[1]{1}", "[1]{-1}", "[2]{1,2}", "[3]{0,1,2}"})
      c.with("ReduceSum", reduction).with("[1]{1}", axes).within(2e-5).matches_body({{"N", 3}, {"L", 300}, {"C", 21}});
  }
  c.matches_body({{"N", 3}, {"L", 0}, {"C", 21}});
  for (const std::string reduction : {"ReduceSum", "ReduceMean", "ReduceMax"})
    c.with("ReduceSum", reduction).matches_body({{"N", 2}, {"L", 3}, {"C", 9001}});
}

TEST(ElementwiseKernel, TakesASoftmax) {
  fused(R"(g (f32[N,C] x) => (y) {
      top = ReduceMax(x, i64[1]{1})
      below = Sub(x, top)
      weights = Exp(below)
      total = ReduceSum(weights, i64[1]{1})
      y = Div(weights, total) })")
      .matches_body({{"N", 50}, {"C", 1500}});
}

std::vector<float> run_step(abi::Function function, const std::string& instruction_set,
                            const std::vector<double>& first, const std::vector<double>& second) {
  const ParsedModel parsed = parse(format(R"(g (f32[N] a, f32[N] b) => (y) {{
      y = ai.cleave.Elementwise<program=[{},0,1], program_parameters=[1.0,0.0]>(a, b) }})",
                                          static_cast<int>(function)));
  const auto tensor = [](const std::vector<double>& x) { return Tensor::of_doubles(DType::kF32, {std::ssize(x)}, x); };
  const std::vector<double> results = open_with_kernels(to_onnx(*parsed.model), instruction_set, 1)
                                          .run({{"a", tensor(first)}, {"b", tensor(second)}})[0]
                                          .to_doubles();
  return {results.begin(), results.end()};
}

// Floats of both signs and every size, more densely near 1, and the special ones.
std::vector<double> all_kinds_of_floats() {
  std::vector<double> numbers{0.0, -0.0, 1, -1, HUGE_VAL, -HUGE_VAL, std::nan(""), 88.7, -103.5};
  // The exponent counts in ten-thousandths.
  for (int exponent = -1'490'000; exponent < 1'279'000; exponent += std::abs(exponent) < 150'000 ? 13 : 1100) {
    numbers.push_back(static_cast<float>(std::exp2(exponent / 1e4)));
    numbers.push_back(-numbers.back());
  }
  return numbers;
}

// A denormal result may be off by its last place.
bool is_near(float actual, double wanted, double relative, double absolute = std::numeric_limits<float>::denorm_min()) {
  if (!std::isfinite(static_cast<float>(wanted)))
    return std::isnan(wanted) ? std::isnan(actual) : actual == static_cast<float>(wanted);
  return std::abs(actual - wanted) <= std::max(relative * std::abs(wanted), absolute);
}

TEST(VectorMaths, KeepsItsStatedErrorsOverAllFloats) {
  using abi::Function;
  struct Case {
    Function function;
    double (*exact)(double);
    double relative;
    double absolute = 2 * std::numeric_limits<float>::denorm_min();
  };
  constexpr auto kSoftplus = [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
  const std::vector<Case> cases{{Function::kExp, [](double x) { return std::exp(x); }, 2e-7},
                                {Function::kLog, [](double x) { return std::log(x); }, 2e-7},
                                {Function::kSin, [](double x) { return std::sin(x); }, 3e-7, 1e-10},
                                {Function::kCos, [](double x) { return std::cos(x); }, 3e-7, 1e-10},
                                {Function::kErf, [](double x) { return std::erf(x); }, 6e-7},
                                {Function::kSoftplus, kSoftplus, 4e-7},
                                {Function::kElu, [](double x) { return x < 0 ? std::expm1(x) : x; }, 1e-6},
                                {Function::kFloor, [](double x) { return std::floor(x); }, 0},
                                {Function::kCeil, [](double x) { return std::ceil(x); }, 0}};
  const std::vector<double> x = all_kinds_of_floats();
  for (const std::string& name : instruction_sets()) {
    for (const auto& [function, exact, relative, absolute] : cases) {
      const std::vector<float> y = run_step(function, name, x, x);
      for (size_t i = 0; i < x.size(); ++i) {
        const double argument = static_cast<float>(x[i]);
        if (is_near(y[i], exact(argument), relative, absolute)) continue;
        ADD_FAILURE() << format("{}({:.9g}) with {} is {:.9g}, not {:.9g}", abi::spec_of(function).op, argument, name,
                                y[i], exact(argument));
        break;
      }
    }
  }
}

TEST(VectorMaths, GeluFollowsItsTailDownToZero) {
  const std::vector<double> x = all_kinds_of_floats();
  for (const std::string& name : instruction_sets()) {
    const std::vector<float> y = run_step(abi::Function::kGelu, name, x, x);
    for (size_t i = 0; i < x.size(); ++i) {
      const double argument = static_cast<float>(x[i]);
      const double exact = argument / 2 * std::erfc(-argument / std::numbers::sqrt2);
      ASSERT_TRUE(is_near(y[i], exact, 0, std::max(3e-7 * std::abs(argument), 1e-44))) << name << " at " << argument;
      if (argument < 0 && argument > -6 && std::abs(exact) > 1e-30) {
        ASSERT_NEAR(y[i] / exact, 1, 0.06) << name << " at " << argument;
      } else if (argument <= -13 && std::isfinite(argument)) {
        ASSERT_EQ(y[i], 0) << name << " at " << argument;
      }
    }
  }
}

TEST(VectorMaths, PowHasCsSpecialCases) {
  const std::vector<double> numbers{0.0,  -0.0, 1,  -1,       2,         -2,           3,      -3,        0.5,
                                    -0.5, 7.25, 40, HUGE_VAL, -HUGE_VAL, std::nan(""), 0x1p30, -0x1p-140, 0x1p-140};
  std::vector<double> bases;
  std::vector<double> exponents;
  for (const double base : numbers) {
    bases.insert(bases.end(), numbers.size(), base);
    exponents.insert(exponents.end(), numbers.begin(), numbers.end());
  }
  for (const std::string& name : instruction_sets()) {
    const std::vector<float> y = run_step(abi::Function::kPow, name, bases, exponents);
    for (size_t i = 0; i < y.size(); ++i) {
      const double wanted = std::pow(bases[i], exponents[i]);
      const double size = wanted != 0 && std::isfinite(wanted) ? std::abs(std::log(std::abs(wanted))) : 0;
      EXPECT_TRUE(is_near(y[i], wanted, 2e-7 * (1 + size)))
          << format("{} ^ {} with {} is {}, not {}", bases[i], exponents[i], name, y[i], wanted);
    }
  }
}

TEST(Denormals, AreZerosToAProductButNotToALogarithmOrTheHost) {
  const ParsedModel parsed = parse(R"(g (f32[1,2,1] x) => (y, z) {
      y = ai.cleave.DepthwiseConvolution<kernel_shape=[1]>(x, f32[1,1]{1})
      z = ai.cleave.DepthwiseConvolution<kernel_shape=[1], activation="program", program=[22,0,0, 23,5,0],
                                         program_parameters=[1.0,0.0, 1.0,0.0]>(x, f32[1,1]{1}) })");
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, 2, 1}, std::vector{1e-40, -90.0})}};
  for (const std::string& name : instruction_sets()) {
    const std::vector<Tensor> outputs = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed);
    EXPECT_LE(outputs[0].to_doubles()[0], name.starts_with('a') ? 0 : 1.1e-40) << name;
    EXPECT_NEAR(outputs[1].to_doubles()[1], -90, 1e-3) << name;
    const volatile float tiny = std::numeric_limits<float>::min();
    EXPECT_GT(tiny / 4, 0) << name;
  }
}

}  // namespace
}  // namespace cleave::testing
