#include "ops/expr/division.h"
#include "ops/expr/tensors.h"
#include "testing/graph_equality.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

// How the formula, applied to the graph's inputs, differs from the graph.
std::string difference(std::string_view graph, const std::function<Expr(const Exprs&)>& formula) {
  const ParsedModel built = parse(graph);
  Graph& target = built.model->graph();
  GraphBuilder builder(target);
  Graph::set_input(target.return_node(), 0, formula(exprs_of(builder, target.inputs())));
  target.remove_dead_nodes();
  return first_difference(parse(graph), target);
}

TEST(Expr, ANumberTakesTheTypeOfTheTensorBesideIt) {
  const auto formula = [](const Exprs& in) { return 1 - in[0] * 2; };
  EXPECT_EQ(difference("g (f16[3] x) => (y) { p = Mul(x, f16{2})  y = Sub(f16{1}, p) }", formula), "");
  EXPECT_EQ(difference("g (i32[3] x) => (y) { p = Mul(x, i32{2})  y = Sub(i32{1}, p) }", formula), "");
  EXPECT_NE(difference("g (i32[3] x) => (y) { p = Mul(x, i32{2})  y = Sub(p, i32{1}) }", formula), "");
}

TEST(Expr, AnIntegerKeepsAllItsDigits) {
  const auto formula = [](const Exprs& in) { return minimum(in[0], INT64_MAX - 1); };
  EXPECT_EQ(difference("g (i64[3] x) => (y) { y = Min(x, i64{9223372036854775806}) }", formula), "");
}

TEST(Expr, SizesAreConstantsWhereTheShapeIsFixed) {
  const auto rows = [](const Exprs& in) { return reshape(in[0], {in[0].size(0), in[0].size(1) * 3}); };
  EXPECT_EQ(difference("g (f32[5,2,3] x) => (y) { y = Reshape(x, i64[2]{5, 6}) }", rows), "");
  constexpr std::string_view kVarying = R"(g (f32[N,2,3] x) => (y) {
    n = Shape<end=1>(x)
    shape = Concat<axis=0>(n, i64[1]{6})
    y = Reshape<allowzero=1>(x, shape) })";
  EXPECT_EQ(difference(kVarying, rows), "");
}

TEST(Expr, AChoiceBetweenBooleansIsLogic) {
  constexpr std::string_view kLogic = R"(g (bool[3] c, bool[3] a, bool[3] b) => (y) {
    yes = And(c, a)
    other = Not(c)
    no = And(other, b)
    y = Or(yes, no) })";
  EXPECT_EQ(difference(kLogic, [](const Exprs& in) { return where(in[0], in[1], in[2]); }), "");
}

TEST(Expr, QuotientsAndRemaindersRoundAsTheyAreNamed) {
  const ParsedModel parsed = parse("g (f32[1] x) => (y) { y = Neg(x) }");
  GraphBuilder builder(parsed.model->graph());
  // Inference follows the elements of small integer tensors.
  const Expr a = pack(builder, {7, -7, 7, -7, 6});
  const Expr b = pack(builder, {2, 2, -2, -2, -2});
  EXPECT_EQ(known_ints(truncated_quotient(a, b)), (Ints{3, -3, -3, 3, -3}));
  EXPECT_EQ(known_ints(truncated_remainder(a, b)), (Ints{1, -1, 1, -1, 0}));
  EXPECT_EQ(known_ints(floored_quotient(a, b)), (Ints{3, -4, -4, 3, -3}));
  EXPECT_EQ(known_ints(floored_remainder(a, b)), (Ints{1, 1, -1, -1, 0}));
}

TEST(Expr, OperandsOfTwoBuildersAreABug) {
  const ParsedModel parsed = parse("g (f32[1] x) => (y) { y = Neg(x) }");
  GraphBuilder first(parsed.model->graph());
  GraphBuilder second(parsed.model->graph());
  Value* x = parsed.model->graph().inputs().front();
  EXPECT_THROW(Expr(first, x) + Expr(second, x), InternalError);
}

}  // namespace
}  // namespace cleave::testing
