#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(MergeDuplicateWeights, ComparesEveryByte) {
  const auto weights = [](int middle) {
    constexpr int kCount = 5000;
    std::string elements = "1";
    for (int i = 1; i < kCount; ++i) elements += format(",{}", i == kCount / 2 ? middle : i);
    return format("f32[{}]{{{}}}", kCount, elements);
  };
  const auto graph = [&](int middle) {
    return format("g (f32[1] x) => (a, b) {{ a = Add(x, {})  b = Mul(x, {}) }}", weights(7), weights(middle));
  };
  RuleCase("merge-duplicate-weights", graph(7)).becomes(format("w = {}  a = Add(x, w)  b = Mul(x, w)", weights(7)));
  RuleCase("merge-duplicate-weights", graph(8)).does_not_match();
}

}  // namespace
}  // namespace cleave::testing
