// Elementwise operators, products and quantisers.
#include <algorithm>

#include "aten/numerics.h"
#include "formats/tensorflow/call.h"
#include "ops/fake_quantize.h"

namespace cleave::tensorflow_format {
namespace {

Operands same_name(Call& c) { return {c.add(standard_op(c.node.op), c.inputs())}; }

template <const OpDef* kOp>
Operands renamed(Call& c) {
  return {c.add(*kOp, c.inputs())};
}

Value* differs(Call& c, Term a, Term b) { return c.add(op::Not, {c.apply(op::Equal, a, b)}); }

Operands constant(Call& c) { return {c.constant(c.node.tensor("value"))}; }

Operands cast(Call& c) {
  const DType dtype = c.node.dtype("DstT");
  if (!is_numeric(dtype)) fail("it casts to a type that is not supported");
  return {c.cast(c.input(0), dtype)};
}

// What remains after a division that rounds towards zero. Mod would pass 64-bit integers through doubles.
Value* truncated_remainder(Call& c, Value* a, Value* b) {
  if (is_float(a->dtype())) return c.add(op::Mod, {a, b}, {{attr::kFmod, true}});
  return c.minus(a, c.times(c.over(a, b), b));
}

Operands floor_mod(Call& c) {
  Value* b = c.input(1);
  if (!is_float(b->dtype())) return {c.add(op::Mod, c.inputs())};
  Value* rest = truncated_remainder(c, c.input(0), b);
  Value* signs_differ = c.apply(op::Xor, c.apply(op::Less, rest, 0), c.apply(op::Less, b, 0));
  return {c.where(c.apply(op::And, differs(c, rest, 0), signs_differ), c.plus(rest, b), rest)};
}

Operands floor_divide(Call& c) {
  Value* quotient = c.over(c.input(0), c.input(1));
  if (is_float(quotient->dtype())) return {c.add(op::Floor, {quotient})};
  // The two kinds of remainder differ just where the quotient was rounded up.
  Value* rounded_up = differs(c, c.add(op::Mod, c.inputs()), truncated_remainder(c, c.input(0), c.input(1)));
  return {c.minus(quotient, c.cast(rounded_up, quotient->dtype()))};
}

Operands truncate_divide(Call& c) {
  Value* quotient = c.over(c.input(0), c.input(1));
  if (!is_float(quotient->dtype())) return {quotient};
  return {c.where(c.apply(op::Less, quotient, 0), c.add(op::Ceil, {quotient}), c.add(op::Floor, {quotient}))};
}

Operands round_to_even(Call& c) { return {is_float(c.input(0)->dtype()) ? c.add(op::Round, c.inputs()) : c.input(0)}; }

Operands einsum(Call& c) {
  const std::string equation = c.node.text("equation");
  const std::string result = equation.substr(equation.find('>') + 1);
  const auto repeats = [&](char letter) { return letter != '.' && std::ranges::count(result, letter) > 1; };
  if (std::ranges::any_of(result, repeats)) fail("the result of \"{}\" repeats an axis", equation);
  return {c.add(op::Einsum, c.inputs(), {{attr::kEquation, equation}})};
}

// `result`, or 0 where an input is 0.
Value* zero_where_zero(Call& c, size_t input, Value* result) {
  return c.where(c.apply(op::Equal, c.input(input), 0), 0, result);
}

Operands squared_difference(Call& c) {
  Value* difference = c.minus(c.input(0), c.input(1));
  return {c.times(difference, difference)};
}

Operands add_all(Call& c) {
  Value* sum = c.input(0);
  for (size_t i = 1; i < c.input_count(); ++i) sum = c.plus(sum, c.input(i));
  return {sum};
}

Operands bias_add(Call& c) {
  Value* x = c.input(0);
  const bool is_channels_first = c.node.text("data_format").starts_with("NC");
  return {c.plus(x, is_channels_first ? c.along_channels(c.input(1), x->rank()) : c.input(1))};
}

// A vector of conditions chooses whole rows.
Operands select_rows(Call& c) {
  Value* condition = c.input(0);
  if (condition->has_rank(1)) condition = c.unsqueeze(condition, iota(1, c.input(1)->rank()));
  return {c.where(condition, c.input(1), c.input(2))};
}

Operands is_finite(Call& c) {
  return {c.add(op::Not, {c.apply(op::Or, c.add(op::IsNaN, c.inputs()), c.add(op::IsInf, c.inputs()))})};
}

Operands matrix_product(Call& c) {
  const auto operand = [&](size_t index, const char* flag, const char* batched_flag) {
    return c.node.flag(flag) || c.node.flag(batched_flag) ? c.transpose_matrices(c.input(index)) : c.input(index);
  };
  Value* a = operand(0, "transpose_a", "adj_x");
  Value* b = operand(1, "transpose_b", "adj_y");
  const DType dtype = c.node.dtype("Tout", a->dtype());
  return {c.add(op::MatMul, {c.cast(a, dtype), c.cast(b, dtype)})};
}

// The limits move so that zero is one of the levels. They may be computed, so this is too, in TensorFlow's own steps.
Value* fake_quantize(Call& c, Value* low, Value* high) {
  const int64_t bits = c.node.integer("num_bits", 8);
  if (bits < 2 || bits > 16) fail("num_bits is {}, expected 2 to 16", bits);
  const int64_t lowest = c.node.flag("narrow_range") ? 1 : 0;
  const int64_t highest = (int64_t{1} << bits) - 1;
  if (is_filled_with(low, 0) && is_filled_with(high, 0)) return c.filled(DType::kF32, {c.sizes(c.input(0))}, 0);
  Value* step = c.over(c.minus(high, low), highest - lowest);
  Value* zero = c.add(op::Floor, {c.plus(c.clip(c.minus(lowest, c.over(low, step)), lowest, highest), 0.5)});
  Value* first = c.times(c.minus(lowest, zero), step);
  Value* last = c.times(c.minus(highest, zero), step);
  return c.add(op::FakeQuantize, {c.input(0), first, last, first, last}, {{attr::kLevels, highest - lowest + 1}});
}

Operands fake_quantize_by_attributes(Call& c) {
  return {
      fake_quantize(c, c.scalar(DType::kF32, c.node.real("min", -6)), c.scalar(DType::kF32, c.node.real("max", 6)))};
}

Operands random_numbers(Call& c) {
  const OpDef& op = standard_op(c.node.op == "RandomUniform" ? "RandomUniformLike" : "RandomNormalLike");
  return {c.cast(c.add(op, {c.filled(DType::kF32, {c.input(0)}, 0)}), c.node.dtype("dtype", DType::kF32))};
}

}  // namespace

void add_math_meanings(Meanings& table) {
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
      {"NotEqual", [](Call& c) -> Operands { return {differs(c, c.input(0), c.input(1))}; }},
      {"Invert", [](Call& c) -> Operands { return {c.add(standard_op("BitwiseNot"), c.inputs())}; }},
      {"IsFinite", is_finite},
      {"Square", [](Call& c) -> Operands { return {c.times(c.input(0), c.input(0))}; }},
      {"Rsqrt", [](Call& c) -> Operands { return {c.add(op::Reciprocal, {c.add(op::Sqrt, c.inputs())})}; }},
      {"Log1p", [](Call& c) -> Operands { return {aten::log1p(c.input(0)).value()}; }},
      {"Expm1", [](Call& c) -> Operands { return {aten::expm1(c.input(0)).value()}; }},
      // Erf is odd, and this form is the one in Gelu's formula. Elsewhere keep_edge_values replaces it.
      {"Erfc", [](Call& c) -> Operands { return {c.plus(c.add(op::Erf, {c.add(op::Neg, c.inputs())}), 1)}; }},
      {"Relu6", [](Call& c) -> Operands { return {c.clip(c.input(0), 0, 6)}; }},
      {"LeakyRelu",
       [](Call& c) -> Operands {
         return {c.add(op::LeakyRelu, c.inputs(), {{attr::kAlpha, c.node.real("alpha", 0.2F)}})};
       }},
      {"ClipByValue",
       [](Call& c) -> Operands { return {c.apply(op::Max, c.apply(op::Min, c.input(0), c.input(2)), c.input(1))}; }},
      {"FloorDiv", floor_divide},
      {"FloorMod", floor_mod},
      {"TruncateDiv", truncate_divide},
      {"Mod TruncateMod", [](Call& c) -> Operands { return {truncated_remainder(c, c.input(0), c.input(1))}; }},
      {"DivNoNan", [](Call& c) -> Operands { return {zero_where_zero(c, 1, c.over(c.input(0), c.input(1)))}; }},
      {"MulNoNan", [](Call& c) -> Operands { return {zero_where_zero(c, 1, c.times(c.input(0), c.input(1)))}; }},
      {"Xdivy", [](Call& c) -> Operands { return {zero_where_zero(c, 0, c.over(c.input(0), c.input(1)))}; }},
      {"Xlogy",
       [](Call& c) -> Operands { return {zero_where_zero(c, 0, c.times(c.input(0), c.add(op::Log, {c.input(1)})))}; }},
      {"Xlog1py",
       [](Call& c) -> Operands {
         return {zero_where_zero(c, 0, c.times(c.input(0), aten::log1p(c.input(1)).value()))};
       }},
      {"Atan2", [](Call& c) -> Operands { return {aten::atan2(c.input(0), c.input(1)).value()}; }},
      {"SquaredDifference", squared_difference},
      {"AddN AccumulateNV2", add_all},
      {"BiasAdd BiasAddV1", bias_add},
      {"Select", select_rows},
      {"SelectV2", [](Call& c) -> Operands { return {c.where(c.input(0), c.input(1), c.input(2))}; }},
      {"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", matrix_product},
      {"Einsum", einsum},
      {"FakeQuantWithMinMaxArgs", fake_quantize_by_attributes},
      {"FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
       [](Call& c) -> Operands { return {fake_quantize(c, c.input(1), c.input(2))}; }},
      {"RandomUniform RandomStandardNormal", random_numbers},
  });
}

}  // namespace cleave::tensorflow_format
