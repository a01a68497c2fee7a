// What the engine does for every rule.
#include "rewrite/rewriter.h"

#include <gtest/gtest-spi.h>

#include "ir/verifier.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

// Neg(Neg(x))  =>  x
Outcome cancel_negations(const Node& root, Patch& patch) {
  m::Any x;
  return patch.match(root, m::Neg(m::Neg(x))) ? patch.replace(root, x) : no_match();
}

// a * b + a * c  =>  a * (b + c)
Outcome factor(const Node& root, Patch& patch) {
  m::Any a, b, c;
  if (!patch.match(root, m::Add(m::Mul(a, b), m::Mul(a, c)))) return no_match();
  return patch.replace(root, patch.add(op::Mul, {a, patch.add(op::Add, {b, c})}));
}

Rules one_rule(const OpDef& root, Outcome (*apply)(const Node&, Patch&)) { return {{"test", "", {&root}, apply}}; }

TEST(Rewriter, BacktracksOverOperandOrders) {
  const RuleCase c(one_rule(op::Add, factor),
                   "g (f32[4] p, f32[4] q, f32[4] r) => (y) { s = Mul(q, p)  t = Mul(r, p)  y = Add(s, t) }");
  c.becomes("u = Add(q, r)  y = Mul(p, u)");
  c.with("Mul(r, p)", "Mul(r, r)").does_not_match();
}

TEST(Rewriter, CountsOutputsAndCapturesAsUses) {
  const RuleCase c(one_rule(op::Neg, cancel_negations), R"(g (f32[4] x, bool c) => (y) {
    inner = Neg(x)
    outer = Neg(inner)
    y = If<then_branch=() => (a) { a = Exp(outer) }, else_branch=() => (b) { b = Sin(x) }>(c) })");
  c.becomes("y = If<then_branch=() => (a) { a = Exp(x) }, else_branch=() => (b) { b = Sin(x) }>(c)");
  c.with("=> (y)", "=> (y, inner)").declines("used outside");
  c.with("Sin(x)", "Sin(inner)").declines("used outside");
}

TEST(Rewriter, RewritesInsideSubgraphsAndRemovesWhatTheyNoLongerRead) {
  const RuleCase c(one_rule(op::Neg, cancel_negations), R"(g (f32[4] x, bool c) => (y) {
    inner = Neg(x)
    y = If<then_branch=() => (a) { a = Neg(inner) }, else_branch=() => (b) { b = Sin(x) }>(c) })");
  c.becomes("y = If<then_branch=() => (x) {}, else_branch=() => (b) { b = Sin(x) }>(c)");
}

TEST(Rewriter, DeclinesWhatTheOpsetLacksOrWhatGrowsTheFile) {
  const auto to_gelu = [](const Node& root, Patch& patch) {
    return patch.replace(root, patch.add(op::Gelu, root.inputs()));
  };
  RuleCase(one_rule(op::Relu, to_gelu), "g (f32[4] x) => (y) { y = Relu(x) }").at_opset(17).declines("has no Gelu");

  const auto to_product = [](const Node& root, Patch& patch) {
    return patch.replace(root,
                         patch.add(op::Mul, {root.input(0), patch.constant(Tensor::filled(DType::kF32, {999}, -1))}));
  };
  RuleCase(one_rule(op::Neg, to_product), "g (f32[999] x) => (y) { y = Neg(x) }").declines("grow the file");
}

TEST(Rewriter, LeavesNoTraceOfAnAbandonedPatch) {
  const ParsedModel parsed = parse("g (f32[4] x) => (y) { y = Neg(x) }");
  const std::string before = print_graph(parsed.model->graph());
  const auto abandon = [](const Node& root, Patch& patch) {
    patch.replace(root, patch.add(op::Add, {root.input(0), patch.scalar(DType::kF32, 1)}));
    return decline("no");
  };
  EXPECT_FALSE(Rewriter(*parsed.model, {}).run(one_rule(op::Neg, abandon)));
  check_invariants(parsed.model->graph());
  EXPECT_EQ(print_graph(parsed.model->graph()), before);
}

TEST(Rewriter, DeclinesAReplacementOfAnotherType) {
  const ParsedModel parsed = parse("g (f32[4] x) => (y) { y = Neg(x) }");
  const auto wrong = [](const Node& root, Patch& patch) { return patch.replace(root, patch.ints({1})); };
  std::string reason;
  const RewriteOptions options{.observe = [&](const RewriteEvent& event) { reason = event.decline_reason; }};
  EXPECT_FALSE(Rewriter(*parsed.model, options).run(one_rule(op::Neg, wrong)));
  EXPECT_EQ(reason, "it would replace \"y\", of type f32[4], by i64[1]");
}

TEST(Rewriter, CatchesOnlyADeclineAsOne) {
  const auto run = [](Outcome (*apply)(const Node&, Patch&)) {
    return Rewriter(*parse("g (f32[4] x) => (y) { y = Neg(x) }").model, {}).run(one_rule(op::Neg, apply));
  };
  EXPECT_FALSE(run([](const Node&, Patch&) -> Outcome { throw_decline("not this one"); }));
  EXPECT_THROW(run([](const Node&, Patch&) -> Outcome { fail("damaged"); }), Error);
  EXPECT_THROW(run([](const Node&, Patch&) -> Outcome { throw EnvironmentError("no runtime"); }), EnvironmentError);

  const RuleCase faulty(one_rule(op::Neg, [](const Node&, Patch&) -> Outcome { fail("damaged"); }),
                        "g (f32[4] x) => (y) { y = Neg(x) }");
  EXPECT_NONFATAL_FAILURE(faulty.declines("damaged"), "rule test, at Neg");
}

TEST(Rewriter, BlamesTheRuleForANodeWithWrongAttributes) {
  const auto wrong = [](const Node& root, Patch& patch) {
    return patch.replace(root, patch.add(op::Abs, root.inputs(), {{attr::kAxis, 0}}));
  };
  const ParsedModel parsed = parse("g (f32[4] x) => (y) { y = Neg(x) }");
  EXPECT_THROW(Rewriter(*parsed.model, {}).run(one_rule(op::Neg, wrong)), InternalError);
}

TEST(Rewriter, GivesAFallbackAFreshPatch) {
  const auto give_up = [](const Node& root, Patch& patch) -> Outcome {
    patch.consume(*root.input(0)->producer()->input(0)->producer());
    throw_decline("not this way");
  };
  const Rule rule{.name = "test",
                  .roots = {&op::Neg},
                  .apply =
                      [&](const Node& root, Patch& patch) {
                        return root.input(0)->produced_by(op::Neg) != nullptr ? give_up(root, patch) : no_match();
                      },
                  .fallback = cancel_negations};
  RuleCase(Rules{rule}, "g (f32[4] x) => (y) { a = Exp(x)  b = Neg(a)  c = Neg(b)  y = Sin(c) }")
      .becomes("a = Exp(x)  y = Sin(a)");
}

TEST(Graph, KeepsItsOrderUnderManyInsertionsAtOnePlaceAndNeverRecursesOverItsDepth) {
  const ParsedModel parsed = parse("g (f32[4] x) => (y) { a = Exp(x)  y = Sin(a) }");
  Graph& graph = parsed.model->graph();
  Node& last = *graph.outputs()[0]->producer();
  Value* value = last.input(0);
  GraphBuilder builder(last);
  for (int i = 0; i < 100'000; ++i) value = builder.add(op::Neg, {value});
  Graph::set_input(last, 0, value);
  check_invariants(graph);
  Rewriter(*parsed.model, {}).run(one_rule(op::Neg, cancel_negations));
  EXPECT_EQ(graph.size(), 2U);
}

}  // namespace
}  // namespace cleave::testing
