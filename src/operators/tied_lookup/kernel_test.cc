#include <random>

#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

Tensor any_integers(DType dtype, const Ints& shape, int64_t least, int64_t count) {
  std::minstd_rand random(cleave::product(shape));
  Ints integers(cleave::product(shape));
  for (int64_t& integer : integers) integer = least + static_cast<int64_t>(random() % count);
  return Tensor::of_ints(dtype, shape, integers);
}

// The table has 37 rows, in three panels.
KernelCase lookup(std::string_view declarations, std::string_view attributes, std::string_view operands, Feed given) {
  given.emplace("ids", any_integers(DType::kI64, {2, 40}, -37, 74));
  return KernelCase(
             format("g (i64[2,40] ids, f32[3,16] s, {}) => (y) {{ y = ai.cleave.TiedLookup<rows=37, {}>(ids, {}) }}",
                    declarations, attributes, operands))
      .given(given);
}

TEST(TiedLookupKernel, ReadsFloatsAndShorts) {
  lookup("f32[3,21,16] w", "channels=21", "w", {}).matches_body();
  lookup("i16[3,11,16,2] w", "channels=22", "_, w, _, _, _, s",
         {{"w", any_integers(DType::kI16, {3, 11, 16, 2}, -9000, 18'000)}})
      .matches_body();
}

TEST(TiedLookupKernel, RotatesBytesAndCodesBack) {
  lookup("i8[3,32,16,4] w, f32[128] m", "channels=100, rotation=128", "_, _, w, _, _, s, m",
         {{"w", any_integers(DType::kI8, {3, 32, 16, 4}, -128, 256)}})
      .matches_body();
  lookup("u8[3,24,16,4] w, u8[3,6,16] b, f32[192] m", "channels=192, rotation=64", "_, _, _, w, b, s, m",
         {{"w", any_integers(DType::kU8, {3, 24, 16, 4}, 0, 256)}, {"b", any_integers(DType::kU8, {3, 6, 16}, 0, 256)}})
      .matches_body();
}

}  // namespace
}  // namespace cleave::testing
