#include "ir/model.h"

#include "ir/verifier.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

constexpr std::string_view kBranching = R"(g (f32[N,4] x, bool c) => (y, found) {
  scaled = Mul(x, f32[4]{1, 2, 3, 4})
  found = NonZero(scaled)
  y = If<then_branch=() => (a) { a = Exp(scaled) }, else_branch=() => (b) { b = Softmax<axis=0>(x) }>(c) })";

TEST(Model, ACloneIsTheSameAndOutlivesItsOriginal) {
  ParsedModel parsed = parse(kBranching);
  parsed.model->metadata.doc = "notes";
  parsed.model->domains["com.example"] = 3;
  Graph::set_type(*parsed.model->graph().outputs()[1], {DType::kI64, Shape{2, 7}});
  const std::string text = print_graph(parsed.model->graph());
  const std::string file = to_onnx(*parsed.model);

  const std::unique_ptr<Model> copy = parsed.model->clone();
  parsed.model.reset();
  check_invariants(copy->graph());
  EXPECT_EQ(print_graph(copy->graph()), text);
  EXPECT_EQ(to_onnx(*copy), file);
  EXPECT_EQ(copy->graph().outputs()[1]->shape(), (Shape{2, 7}));
  EXPECT_EQ(copy->domains.at("com.example"), 3);
}

TEST(Model, ChangingACloneLeavesTheOriginalAlone) {
  const ParsedModel parsed = parse(kBranching);
  const std::string text = print_graph(parsed.model->graph());
  const std::unique_ptr<Model> copy = parsed.model->clone();
  copy->graph().clear_outputs();
  copy->graph().remove_dead_nodes();
  EXPECT_EQ(copy->graph().size(), 0U);
  check_invariants(parsed.model->graph());
  EXPECT_EQ(print_graph(parsed.model->graph()), text);
}

}  // namespace
}  // namespace cleave::testing
