#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

TEST(PartialRotaryKernel, RotatesTheFirstColumnsOfEachHeadInBothLayouts) {
  const KernelCase c(R"(g (f32[N,A,B,70] x, f32[1,A,1,38] cos, f32[N,A,B,38] sin) => (y) {
    y = ai.cleave.PartialRotary<head_size=57, offset=5, interleaved=0, transposes=0>(x, cos, sin) })");
  for (const Sizes& sizes : {Sizes{{"N", 2}, {"A", 3}, {"B", 19}}, Sizes{{"N", 2}, {"A", 19}, {"B", 3}},
                             Sizes{{"N", 1}, {"A", 1}, {"B", 1}}, Sizes{{"N", 0}, {"A", 2}, {"B", 2}}}) {
    for (const KernelCase& form : {c, c.with("interleaved=0", "interleaved=1"), c.with("38", "2")}) {
      form.matches_body(sizes);
      form.with("transposes=0", "transposes=1").with("[N,A,B,70]", "[N,B,A,70]").matches_body(sizes);
    }
  }
}

}  // namespace
}  // namespace cleave::testing
