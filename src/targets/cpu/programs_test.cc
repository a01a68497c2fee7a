#include <cmath>

#include "targets/cpu/families.h"
#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

// Each step is its function's number and its two values. The product is 0, its operands 1 to 4, the steps' results 5
// on, and -1 is the step's own alpha.
std::string program(std::string_view steps, std::string_view parameters, std::string_view operands = "") {
  return format(R"(y = ai.cleave.Linear<channels=4, activation="program", program=[{}], program_parameters=[{}]>(
                       x, f32[1,5,16]{{...}}{}{}))",
                steps, parameters, operands.empty() ? "" : ", _, _, _, _, _, _, _, _, ", operands);
}

TEST(FuseProgram, TakesWhatFollowsAnActivation) {
  const RuleCase c{"fuse-program", R"(
    g (f32[B,T,5] x, f32[B,T,4] r, f32[4] slope) => (y) {
      p = ai.cleave.Linear<channels=4, activation="relu">(x, f32[1,5,16]{...})
      y = Add(p, r)
    })"};
  c.becomes(program("1,0,0, 15,5,1", "1.0,0.0, 1.0,0.0", "r"));
  c.with("Add(p, r)", "Div(2.5, p)").with("relu", "sigmoid").becomes(program("4,0,0, 18,-1,5", "1.0,0.0, 2.5,0.0"));
  c.with("Add(p, r)", "PRelu(p, slope)").becomes(program("1,0,0, 21,5,1", "1.0,0.0, 1.0,0.0", "slope"));
  c.with("[B,T,4] r", "[B,1,4] r").becomes(program("1,0,0, 15,5,1", "1.0,0.0, 1.0,0.0", "r"));
  c.with("[B,T,4] r", "[S,T,4] r").declines("not known to be");
  c.with("[B,T,4] r", "[2,B,T,4] r").declines("not known to be");
  c.with("[B,T,5] x, f32[B,T,4]", "[2,3,2,5] x, f32[2,1,2,4]").declines("cannot broadcast");
  c.with("16]{...})", "16]{...}, _, _, f32[1,5,16]{...})").declines("has a gate");
  c.with("=> (y)", "=> (y, p)").declines("used outside");
  c.with("Add(p, r)", "Tan(p)").does_not_match();
}

TEST(FuseProgram, WaitsUntilEveryReaderOfTheProductHasMet) {
  const RuleCase c{"fuse-program", R"(
    g (f32[T,5] x) => (y) {
      p = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...})
      t = Tanh(p)
      y = Mul(p, t)
    })"};
  c.becomes(program("6,0,0, 17,0,5", "1.0,0.0, 1.0,0.0"));
  c.with("=> (y)", "=> (y, t)").declines("used outside");
  c.with("Tanh", "Tan").declines("used outside");
}

// Every function, an operand of each kind, and a value that is read long after it was made.
KernelCase with_long_program(std::string_view product) {
  return KernelCase(format(R"(
    g (f32[N,H,W,32] x, f32[N,H,W,32] r, f32[N,1,1,32] by_image, f32[H,W,1] by_pixel, f32[32] slope) => (y) {{
      p = {}
      a = Add(p, r)
      b = Mul(a, by_image)
      c = Sub(by_pixel, b)
      d = PRelu(c, slope)
      e = Max(d, a)
      f = Abs(e)
      h = Add(f, 1.5)
      i = Sqrt(h)
      j = Div(a, i)
      k = Neg(j)
      l = Min(k, 0.75)
      m = LeakyRelu<alpha=0.3>(l)
      y = Add(m, b)
    }})",
                           product))
      .rewritten_by(program_rules())
      .within(4e-5);
}

TEST(ProgramKernels, RunOnePReluWithAnySlopes) {
  const KernelCase c = KernelCase(R"(
    g (f32[N,5,20] x, f32[150] slope) => (y) {
      p = ai.cleave.Linear<channels=150>(x, f32[10,20,16]{...})  y = PRelu(p, slope)
    })")
                           .rewritten_by(program_rules());
  for (const std::string_view slope : {"f32[150] slope", "f32[1] slope", "f32[5,1] slope", "f32[5,150] slope"})
    c.with("f32[150] slope", slope).matches_body({{"N", 3}});
}

TEST(ProgramKernels, RunAfterEveryKindOfProduct) {
  const Sizes sizes{{"N", 2}, {"H", 13}, {"W", 11}};
  const std::string window = R"(kernel_shape=[3,3], pads=[1,1,1,1], activation="relu")";
  for (const std::string& product : {
           std::string("ai.cleave.Linear<channels=32, tiles=1>(x, f32[2,32,16]{...})"),
           format("ai.cleave.Convolution<channels=32, tiles=1, {}>(x, f32[2,3,3,32,16]{{...}}, slope, r)", window),
       }) {
    with_long_program(product).matches_body(sizes);
    with_long_program(product).on_tiles().matches_body(sizes);
  }
  with_long_program(format("ai.cleave.DepthwiseConvolution<{}>(x, f32[3,3,32]{{...}})", window)).matches_body(sizes);
  with_long_program(
      format("ai.cleave.GroupedConvolution<channels=32, groups=4, {}>(x, f32[4,3,3,8,16]{{...}})", window))
      .matches_body(sizes);
}

TEST(ProgramKernels, TakeRaggedAndWideRows) {
  for (const int64_t channels : {3, 70, 1100}) {
    KernelCase(format(R"(g (f32[2,9,{0}] x, f32[9,{0}] r) => (y) {{
      p = ai.cleave.DepthwiseConvolution<kernel_shape=[1]>(x, f32[1,{0}]{{...}})
      q = Mul(p, r)
      y = Sub(q, p) }})",
                      channels))
        .rewritten_by(program_rules())
        .matches_body();
  }
}

TEST(ProgramKernels, RoundTiesToEvenAndKeepNaN) {
  const auto row = [](const std::vector<double>& elements) {
    return Tensor::of_doubles(DType::kF32, {1, 6, 1}, elements);
  };
  const KernelCase c = KernelCase(R"(g (f32[1,6,1] x, f32[1,6,1] r) => (y) {
      p = ai.cleave.DepthwiseConvolution<kernel_shape=[1]>(x, f32[1,1]{1})
      q = Round(p)
      y = Max(q, r) })")
                           .rewritten_by(program_rules())
                           .given({{"x", row({0.5, 1.5, -2.5, std::nan(""), 7, HUGE_VAL})},
                                   {"r", row({-9, -9, -9, 0, std::nan(""), 0})}});
  c.matches_body();
  c.with("Max", "Min").matches_body();
}

}  // namespace
}  // namespace cleave::testing
