#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

KernelCase product(std::string_view left, std::string_view right, std::string_view perms) {
  return KernelCase(
      format("g (f32{} a, f32{} b) => (y) {{ y = ai.cleave.TransposedMatMul<{}>(a, b) }}", left, right, perms));
}

TEST(TransposedMatMulKernel, TakesEveryOrientation) {
  for (const bool left_is_turned : {false, true}) {
    for (const bool right_is_turned : {false, true}) {
      for (const char* output : {"[0,1,2]", "[0,2,1]", "[1,0,2]", "[2,0,1]"}) {
        const KernelCase c =
            product(left_is_turned ? "[K,B,M]" : "[M,B,K]", right_is_turned ? "[B,N,K]" : "[B,K,N]",
                    format("left_perm={}, right_perm={}, output_perm={}", left_is_turned ? "[1,2,0]" : "[1,0,2]",
                           right_is_turned ? "[0,2,1]" : "[0,1,2]", output));
        c.matches_body({{"B", 3}, {"M", 101}, {"K", 19}, {"N", 32}});
        c.matches_body({{"B", 1}, {"M", 1}, {"K", 1}, {"N", 5}});
        c.matches_body({{"B", 2}, {"M", 7}, {"K", 3}, {"N", 1}});
      }
    }
  }
}

TEST(TransposedMatMulKernel, BroadcastsTheBatch) {
  product("[B,1,5,4]", "[1,3,7,4]", "left_perm=[0,1,2,3], right_perm=[0,1,3,2], output_perm=[1,2,0,3]")
      .matches_body({{"B", 2}});
}

TEST(LowerTransposedMatMul, TakesInTransposesThatKeepAnAxisDense) {
  const RuleCase c{"lower-transposed-matmul", R"(
    g (f32[6,N,4] a, f32[N,4,3] b) => (y) {
      t = Transpose<perm=[1,0,2]>(a)
      p = MatMul(t, b)
      y = Transpose<perm=[0,2,1]>(p)
    })"};
  c.becomes("y = ai.cleave.TransposedMatMul<left_perm=[1,0,2], right_perm=[0,1,2], output_perm=[0,2,1]>(a, b)");
  c.with("[0,2,1]", "[1,2,0]")
      .becomes(
          "p = ai.cleave.TransposedMatMul<left_perm=[1,0,2], right_perm=[0,1,2], output_perm=[0,1,2]>(a, b)"
          "y = Transpose<perm=[1,2,0]>(p)");
  c.with("[6,N,4]", "[M,N,4]").declines("may be large");
  c.with("f32", "f64").declines("no kernel");
}

}  // namespace
}  // namespace cleave::testing
