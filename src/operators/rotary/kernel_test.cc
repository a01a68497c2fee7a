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

TEST(InterleavedRotaryKernel, TakesTablesThatBroadcastAlongAnyAxis) {
  const KernelCase c(R"(g (f32[2,A,B,22] x, f32[1,A,1,22] cos, f32[2,1,B,22] sin) => (y) {
    y = ai.cleave.InterleavedRotary(x, cos, sin) })");
  c.matches_body({{"A", 3}, {"B", 37}});
  c.matches_body({{"A", 37}, {"B", 3}});
  c.with("22", "2").matches_body({{"A", 1}, {"B", 1}});
}

}  // namespace
}  // namespace cleave::testing
