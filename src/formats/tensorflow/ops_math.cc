// Elementwise operators, products and quantisers.
#include <algorithm>

#include "aten/numerics.h"
#include "formats/tensorflow/node_context.h"
#include "ops/expr/division.h"
#include "ops/fake_quantize.h"

namespace cleave::tensorflow_format {
namespace {

Operands same_name(NodeContext& c) { return {emit(c, standard_op(c.node.op), c.inputs())}; }

template <const OpDef* kOp>
Operands renamed(NodeContext& c) {
  return {emit(c, *kOp, c.inputs())};
}

Operands constant(NodeContext& c) { return {constant(c, c.node.tensor("value"))}; }

Operands cast(NodeContext& c) {
  const DType dtype = c.node.dtype("DstT");
  if (!is_numeric(dtype)) fail("it casts to a type that is not supported");
  return {c.input(0).to(dtype)};
}

template <Expr (*kFormula)(Expr, Expr)>
Operands of_two_inputs(NodeContext& c) {
  return {kFormula(c.input(0), c.input(1))};
}

Operands round_to_even(NodeContext& c) {
  return {is_float(c.input(0)->dtype()) ? emit(c, op::Round, c.inputs()) : c.input(0)};
}

Operands einsum(NodeContext& c) {
  const std::string equation = c.node.text("equation");
  const std::string result = equation.substr(equation.find('>') + 1);
  const auto repeats = [&](char letter) { return letter != '.' && std::ranges::count(result, letter) > 1; };
  if (std::ranges::any_of(result, repeats)) fail("the result of \"{}\" repeats an axis", equation);
  return {emit(c, op::Einsum, c.inputs(), {{attr::kEquation, equation}})};
}

// `result`, or 0 where an input is 0.
Expr zero_where_zero(NodeContext& c, size_t input, Expr result) { return where(equal(c.input(input), 0), 0, result); }

Operands squared_difference(NodeContext& c) {
  const Expr difference = c.input(0) - c.input(1);
  return {difference * difference};
}

Operands add_all(NodeContext& c) {
  Expr sum = c.input(0);
  for (size_t i = 1; i < c.input_count(); ++i) sum = sum + c.input(i);
  return {sum};
}

Operands bias_add(NodeContext& c) {
  const Expr x = c.input(0);
  const bool is_channels_first = c.node.text("data_format").starts_with("NC");
  return {x + (is_channels_first ? along_axis(c.input(1), 1, x->rank()) : c.input(1))};
}

// A vector of conditions chooses whole rows.
Operands select_rows(NodeContext& c) {
  Expr condition = c.input(0);
  if (condition->has_rank(1)) condition = unsqueeze(condition, iota(1, c.input(1)->rank()));
  return {where(condition, c.input(1), c.input(2))};
}

Operands is_finite(NodeContext& c) { return {~(emit(c, op::IsNaN, c.inputs()) | emit(c, op::IsInf, c.inputs()))}; }

Operands matrix_product(NodeContext& c) {
  const auto operand = [&](size_t index, const char* flag, const char* batched_flag) {
    return c.node.flag(flag) || c.node.flag(batched_flag) ? transpose_matrices(c.input(index)) : c.input(index);
  };
  const Expr a = operand(0, "transpose_a", "adj_x");
  const Expr b = operand(1, "transpose_b", "adj_y");
  const DType dtype = c.node.dtype("Tout", a->dtype());
  return {matmul(a.to(dtype), b.to(dtype))};
}

// The limits move so that zero is one of the levels. They may be computed, so this is too, in TensorFlow's own steps.
Expr fake_quantize(NodeContext& c, Expr low, Expr high) {
  const int64_t bits = c.node.integer("num_bits", 8);
  if (bits < 2 || bits > 16) fail("num_bits is {}, expected 2 to 16", bits);
  const int64_t lowest = c.node.flag("narrow_range") ? 1 : 0;
  const int64_t highest = (int64_t{1} << bits) - 1;
  if (is_filled_with(low, 0) && is_filled_with(high, 0)) return full(c, DType::kF32, {c.input(0).sizes()}, 0);
  const Expr step = (high - low) / (highest - lowest);
  const Expr zero = floor(clip(lowest - low / step, lowest, highest) + 0.5);
  const Expr first = (lowest - zero) * step;
  const Expr last = (highest - zero) * step;
  return emit(c, op::FakeQuantize, {c.input(0), first, last, first, last}, {{attr::kLevels, highest - lowest + 1}});
}

Operands fake_quantize_by_attributes(NodeContext& c) {
  return {
      fake_quantize(c, scalar(c, DType::kF32, c.node.real("min", -6)), scalar(c, DType::kF32, c.node.real("max", 6)))};
}

Operands random_numbers(NodeContext& c) {
  const OpDef& op = standard_op(c.node.op == "RandomUniform" ? "RandomUniformLike" : "RandomNormalLike");
  return {apply(op, full(c, DType::kF32, {c.input(0)}, 0)).to(c.node.dtype("dtype", DType::kF32))};
}

}  // namespace

void add_math_converters(Converters& table) {
  table.add({
      {"Abs Neg Exp Log Sqrt Reciprocal Floor Ceil Sign Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh "
       "Erf "
       "Sigmoid Tanh Relu Elu Selu Softplus Softsign Add Sub Mul Div Pow Equal Less Greater BitwiseAnd BitwiseOr "
       "BitwiseXor",
       same_name},
      {"Const HostConst", constant},
      {"Cast", cast},
      {"AddV2", renamed<&op::Add>},
      {"RealDiv", renamed<&op::Div>},
      {"Inv", renamed<&op::Reciprocal>},
      {"Round Rint", round_to_even},
      {"IsNan", renamed<&op::IsNaN>},
      {"IsInf", renamed<&op::IsInf>},
      {"Maximum", renamed<&op::Max>},
      {"Minimum", renamed<&op::Min>},
      {"LessEqual", renamed<&op::LessOrEqual>},
      {"GreaterEqual", renamed<&op::GreaterOrEqual>},
      {"LogicalAnd", renamed<&op::And>},
      {"LogicalOr", renamed<&op::Or>},
      {"LogicalNot", renamed<&op::Not>},
      {"NotEqual", [](NodeContext& c) -> Operands { return {~equal(c.input(0), c.input(1))}; }},
      {"Invert", [](NodeContext& c) -> Operands { return {emit(c, standard_op("BitwiseNot"), c.inputs())}; }},
      {"IsFinite", is_finite},
      {"Square", [](NodeContext& c) -> Operands { return {c.input(0) * c.input(0)}; }},
      {"Rsqrt", [](NodeContext& c) -> Operands { return {apply(op::Reciprocal, emit(c, op::Sqrt, c.inputs()))}; }},
      {"Log1p", [](NodeContext& c) -> Operands { return {aten::log1p(c.input(0)).value()}; }},
      {"Expm1", [](NodeContext& c) -> Operands { return {aten::expm1(c.input(0)).value()}; }},
      // Erf is odd, and this form is the one in Gelu's formula. Elsewhere keep_edge_values replaces it.
      {"Erfc", [](NodeContext& c) -> Operands { return {apply(op::Erf, emit(c, op::Neg, c.inputs())) + 1}; }},
      {"Relu6", [](NodeContext& c) -> Operands { return {clip(c.input(0), 0, 6)}; }},
      {"LeakyRelu",
       [](NodeContext& c) -> Operands {
         return {emit(c, op::LeakyRelu, c.inputs(), {{attr::kAlpha, c.node.real("alpha", 0.2F)}})};
       }},
      {"ClipByValue",
       [](NodeContext& c) -> Operands { return {maximum(minimum(c.input(0), c.input(2)), c.input(1))}; }},
      {"FloorDiv", of_two_inputs<floored_quotient>},
      {"FloorMod", of_two_inputs<floored_remainder>},
      {"TruncateDiv", of_two_inputs<truncated_quotient>},
      {"Mod TruncateMod", of_two_inputs<truncated_remainder>},
      {"DivNoNan", [](NodeContext& c) -> Operands { return {zero_where_zero(c, 1, c.input(0) / c.input(1))}; }},
      {"MulNoNan", [](NodeContext& c) -> Operands { return {zero_where_zero(c, 1, c.input(0) * c.input(1))}; }},
      {"Xdivy", [](NodeContext& c) -> Operands { return {zero_where_zero(c, 0, c.input(0) / c.input(1))}; }},
      {"Xlogy", [](NodeContext& c) -> Operands { return {zero_where_zero(c, 0, c.input(0) * log(c.input(1)))}; }},
      {"Xlog1py",
       [](NodeContext& c) -> Operands {
         return {zero_where_zero(c, 0, c.input(0) * Expr(c, aten::log1p(c.input(1)).value()))};
       }},
      {"Atan2", [](NodeContext& c) -> Operands { return {aten::atan2(c.input(0), c.input(1)).value()}; }},
      {"SquaredDifference", squared_difference},
      {"AddN AccumulateNV2", add_all},
      {"BiasAdd BiasAddV1", bias_add},
      {"Select", select_rows},
      {"SelectV2", [](NodeContext& c) -> Operands { return {where(c.input(0), c.input(1), c.input(2))}; }},
      {"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", matrix_product},
      {"Einsum", einsum},
      {"FakeQuantWithMinMaxArgs", fake_quantize_by_attributes},
      {"FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
       [](NodeContext& c) -> Operands { return {fake_quantize(c, c.input(1), c.input(2))}; }},
      {"RandomUniform RandomStandardNormal", random_numbers},
  });
}

}  // namespace cleave::tensorflow_format
