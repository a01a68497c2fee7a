#include <random>

#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

Tensor any_bytes(const Ints& shape, int64_t limit) {
  std::minstd_rand random(product(shape));
  Ints bytes(product(shape));
  for (int64_t& byte : bytes) byte = static_cast<int64_t>(random() % limit);
  return Tensor::of_ints(DType::kU8, shape, bytes);
}

// `operands` may name the codes w, their scales s and their zero points z.
KernelCase blocked(int64_t k, int64_t columns, std::string_view operands, Feed given = {}) {
  const int64_t panels = (columns + 15) / 16;
  given.merge(Feed{{"w", any_bytes({panels, k / 8, 16, 4}, 256)}, {"z", any_bytes({panels, k / 32, 16}, 16)}});
  return KernelCase(format(R"(
    g (f32[M,{0}] x, u8[{2},{3},16,4] w, f32[{2},{4},16] s, u8[{2},{4},16] z, f32[{1}] b, f32[M,{1}] r) => (y) {{
      y = ai.cleave.LinearBlocked<channels={1}, activation="relu">({5}) }})",
                           k, columns, panels, k / 8, k / 32, operands))
      .given(given);
}

TEST(BlockedKernels, AreAsExactAsFloats) {
  for (const int64_t rows : {1, 4, 5, 37}) {
    blocked(32, 16, "x, w, _, _, _, _, _, s").matches_body({{"M", rows}});
    blocked(224, 150, "x, w, b, r, _, _, _, s, _, _, _, _, _, _, _, _, z").matches_body({{"M", rows}});
    blocked(96, 70, "x, w, b, r, w, _, s, s, _, _, _, _, _, _, _, _, _, z").matches_body({{"M", rows}});
    blocked(40'000, 20, "x, w, b, r, _, _, _, s").within(2e-5).matches_body({{"M", rows}});
  }
}

TEST(BlockedKernels, TakeCodesOfEightBits) {
  const auto with_bytes = [](int64_t k, int64_t columns, std::string_view operands) {
    const int64_t panels = (columns + 15) / 16;
    return blocked(k, columns, operands,
                   {{"w", any_bytes({panels, k, 16}, 256)}, {"z", any_bytes({panels, k / 32, 16}, 256)}})
        .with("LinearBlocked", "LinearBlockedBytes")
        .with(format("{},16,4] w", k / 8), format("{},16] w", k));
  };
  for (const int64_t rows : {1, 2, 3, 4, 5, 37}) {
    with_bytes(32, 16, "x, w, _, _, _, _, _, s").matches_body({{"M", rows}});
    with_bytes(224, 150, "x, w, b, r, _, _, _, s, _, _, _, _, _, _, _, _, z").matches_body({{"M", rows}});
    with_bytes(96, 70, "x, w, b, r, w, _, s, s, _, _, _, _, _, _, _, _, _, z").matches_body({{"M", rows}});
  }
  for (const int64_t rows : {1, 5})
    with_bytes(40'000, 20, "x, w, b, r, _, _, _, s").within(2e-5).matches_body({{"M", rows}});
}

TEST(BlockedKernels, TakeExtremeRows) {
  const std::string_view operands = "x, w, _, _, _, _, _, s";
  for (const double x : {1.0, -1.0, 1e-25, 1e30}) {
    blocked(64, 16, operands,
            {{"x", Tensor::filled(DType::kF32, {1, 64}, x)}, {"w", Tensor::filled(DType::kU8, {1, 8, 16, 4}, 0xFF)}})
        .matches_body({{"M", 1}});
  }
  std::vector<double> x(128, 0.5);
  x[70] = HUGE_VAL;
  blocked(64, 16, operands, {{"x", Tensor::of_doubles(DType::kF32, {2, 64}, x)}})
      .with("relu", "none")
      .matches_body({{"M", 2}});
}

}  // namespace
}  // namespace cleave::testing
