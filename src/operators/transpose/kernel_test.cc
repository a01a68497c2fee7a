#include <algorithm>

#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

void check_transposition(std::string_view shape, std::string_view perm) {
  SCOPED_TRACE(format("[{}] by [{}]", shape, perm));
  KernelCase(format("g (f32[{}] x) => (y) {{ y = ai.cleave.Transpose<perm=[{}]>(x) }}", shape, perm))
      .within(0)
      .matches_body();
}

TEST(TransposeKernel, TakesEveryOrderOfFourAxes) {
  Ints perm{0, 1, 2, 3};
  for (bool has_more = true; has_more; has_more = std::ranges::next_permutation(perm).found)
    check_transposition("3,37,6,45", format("{},{},{},{}", perm[0], perm[1], perm[2], perm[3]));
}

TEST(TransposeKernel, TakesNarrowLongAndEmptyTensors) {
  for (const std::string_view shape : {"2,2,1501", "2,3,1501", "2,1501,3", "700,2,29", "700,2,3", "1,1,1", "2,0,5"})
    check_transposition(shape, "0,2,1");
  check_transposition("3,2,9001", "1,0,2");
  check_transposition("2,3,1,4,5,2,3,6", "5,0,7,2,3,4,1,6");
}

}  // namespace
}  // namespace cleave::testing
