#include <cmath>

#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

KernelCase layer_norm() {
  return KernelCase(
      "g (f32[N,C] x, f32[N,C] r, f32[C] gain, f32[C] bias) => (y) { y = ai.cleave.LayerNorm<epsilon=1e-5>(x, gain, "
      "bias) }");
}

TEST(LayerNormKernel, MatchesItsBodyInEveryVariant) {
  for (const int columns : {5, 16, 33, 768, 1001}) {
    const Sizes sizes{{"N", 37}, {"C", columns}};
    layer_norm().matches_body(sizes);
    layer_norm().with("1e-5>(x, gain, bias)", "1e-5, centre=0>(x, gain)").matches_body(sizes);
    layer_norm().with("gain, bias) }", "gain, _, r) }").matches_body(sizes);
    layer_norm()
        .with("(y) { y", "(y, sum) { y, sum")
        .with(">(x, gain, bias)", ", output_sum=1>(x, gain, bias, r)")
        .matches_body(sizes);
  }
  layer_norm().matches_body({{"N", 0}, {"C", 8}});
}

// The reference is worked out by hand, because a runtime's own kernel need not be safe here.
TEST(LayerNormKernel, IsNotUpsetByALargeMean) {
  constexpr int64_t kColumns = 1000;
  const std::string model =
      to_onnx(*parse("g (f32[1000] x) => (y) { y = ai.cleave.LayerNorm<epsilon=0.0>(x, f32[1000]{1}) }").model);
  std::vector<double> row;
  std::vector<double> expected;
  for (int64_t i = 0; i < kColumns; ++i) {
    expected.push_back(i % 2 == 0 ? 1 : -1);
    row.push_back(1e6 + 0.25 * expected.back());
  }
  for (const std::string& set : instruction_sets()) {
    const Tensor y = open_with_kernels(model, set, 1).run({{"x", Tensor::of_doubles(DType::kF32, {kColumns}, row)}})[0];
    EXPECT_LT(compare(Tensor::of_doubles(DType::kF32, {kColumns}, expected), y).error(), 1e-6) << set;
  }
}

TEST(LayerNormKernel, TakesAGainAndABiasForEachSequence) {
  const KernelCase c(R"(g (f32[3,2,T,33] x, f32[3,1,1,33] gain, f32[3,1,1,33] bias) => (y) {
    y = ai.cleave.LayerNorm<epsilon=1e-5>(x, gain, bias) })");
  c.matches_body({{"T", 7}});
  c.with("[3,1,1,33] gain", "[33] gain").with("1e-5", "1e-5, centre=0").matches_body({{"T", 7}});
  c.with("[3,1,1,33] bias", "[1,1,1,33] bias").matches_body({{"T", 1}});
}

}  // namespace
}  // namespace cleave::testing
