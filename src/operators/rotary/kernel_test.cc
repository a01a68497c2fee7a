#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

TEST(RotaryKernel, MatchesItsBodyInBothLayouts) {
  const KernelCase c(R"(g (f32[B,T,70] x, f32[1,T,22] cos, f32[B,T,22] sin) => (y) {
    y = ai.cleave.Rotary<heads=3, head_size=22, offsets=[3]>(x, cos, sin) })");
  for (const int tokens : {0, 1, 37}) {
    c.matches_body({{"B", 2}, {"T", tokens}});
    c.with("[B,T,70]", "[B,3,T,22]").with("[3]>", "[0]>").matches_body({{"B", 2}, {"T", tokens}});
  }
  c.with("22", "2").with("f32[B,T,2] sin", "f32[B,1,2] sin").matches_body({{"B", 2}, {"T", 5}});
}

}  // namespace
}  // namespace cleave::testing
