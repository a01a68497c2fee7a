// The frameworks compute in any element type, and ONNX Runtime in few. Here the others are widened or spelled out.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "aten/numerics.h"
#include "formats/common/names.h"
#include "formats/common/respelling.h"

namespace cleave {
namespace {

using aten::emit;
using aten::Expr;
using aten::Exprs;
using enum DType;

// What ONNX Runtime's CPU provider has had since 1.20, in the order to try them. It widens float16 by itself.
const std::vector<DType>* types_with_kernels(const Node& node) {
  static const NameTable<std::vector<DType>> table{
      {"Abs Add ArgMax ArgMin Clip CumSum Div Einsum Greater GreaterOrEqual Less LessOrEqual MatMul Max Min Mul Neg "
       "Pow "
       "Range ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Sub TopK Where",
       {kI32, kI64, kF32, kF64}},
      {"Equal Trilu", {kBool, kI32, kI64, kF32, kF64}},
      {"Pad", {kBool, kU8, kI8, kI32, kI64, kU32, kU64, kF32, kF64}},
      {"Relu", {kI32, kF32, kF64}},
      {"Unique", {kI64, kF32, kF64}},
      {"DepthToSpace MaxPool SpaceToDepth", {kF32, kF64}},
      {"Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Conv ConvTranspose Cosh Elu Erf Gelu GlobalAveragePool "
       "GlobalMaxPool GridSample GRU HardSigmoid HardSwish InstanceNormalization LeakyRelu LRN LSTM Mish PRelu RNN "
       "Selu "
       "Sinh Softplus Softsign Tan",
       {kF32}},
      {"Resize", {kU8, kI8, kI32, kF32}}};
  return table.find(node.op().name);
}

// Casting uint64 to int64 keeps its bits, which is all that most operators need.
bool holds(DType wide, DType narrow) {
  if (is_float(narrow)) return is_float(wide) && bit_width(wide) > bit_width(narrow);
  if (is_float(wide)) return bit_width(wide) > bit_width(narrow);
  return is_signed_integer(wide) && (bit_width(wide) > bit_width(narrow) || (wide == kI64 && narrow == kU64));
}

bool only_moves(const Node& node) {
  if (node.op().name.starts_with("Scatter")) return node.get(attr::kReduction) == "none";
  return node.has(kReshapes) || is_among(node.op().name,
                                         "Cast Concat Gather GatherElements GatherND Identity If Loop "
                                         "Shape Size Slice Split Transpose");
}

DType working_type(const Node& node, DType type) {
  if (only_moves(node) || !is_numeric(type)) return type;
  if (type == kBF16 || (type == kF16 && node.op().name.starts_with("Scatter"))) return kF32;
  const std::vector<DType>* types = types_with_kernels(node);
  if (types == nullptr || type == kF16 || std::ranges::count(*types, type) > 0) return type;
  // These need the values themselves, and have kernels for them.
  if (type == kU64 && is_among(node.op().name, "Abs Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min")) {
    return type;
  }
  const auto found = std::ranges::find_if(*types, [&](DType wide) { return holds(wide, type); });
  return found != types->end() ? *found : types->back();
}

Exprs computed_in(const Node& node, DType type, DType working) {
  // Adding 2^63 turns the order of uint64 into that of int64, and back.
  const bool shifts = type == kU64 && is_among(node.op().name, "ArgMax ArgMin ReduceMax ReduceMin TopK");
  const auto shifted = [&](Expr x) { return shifts ? x + INT64_MIN : x; };
  Values inputs = node.inputs();
  // Only the first input of these is data, though later ones may have its type.
  const size_t count = is_among(node.op().name, "Resize") ? 1 : inputs.size();
  for (size_t i = node.is(op::Where) ? 1 : 0; i < count; ++i) {
    if (inputs[i] != nullptr && inputs[i]->dtype() == type) inputs[i] = shifted(Expr(inputs[i]).to(working)).value();
  }
  Exprs results;
  for (Value* output : aten::Recording::builder().add_like(node, inputs).outputs()) {
    const DType wanted = node.output(output->output_index())->dtype();
    results.push_back(wanted == type ? shifted(output).to(type) : output);
  }
  return results;
}

// One step of Newton's method doubles the digits of float32's answer.
Expr arc_tangent(Expr x) {
  const Expr bounded = clamp(x, -0x1p500, 0x1p500);
  const Expr guess = emit("Atan", {x.to(kF32)}).to(kF64);
  const Expr cosine = emit(op::Cos, {guess});
  const Expr sine = emit(op::Sin, {guess});
  return guess + (bounded * cosine - sine) / (cosine + bounded * sine);
}

// Near 0, 1 - erfc(x) would cancel, so there the start of the power series serves.
Expr error_function(Expr x) {
  const Expr square = x * x;
  const Expr series = x * (2 * std::numbers::inv_sqrtpi) * (1 - square * (1.0 / 3 - square * (0.1 - square / 42)));
  return where(abs(x) < 0.02, series, 1 - erfc(x));
}

Expr leaky(Expr x, Expr slope) { return where(x < 0, x * slope, x); }
Expr exponential_unit(Expr x, double alpha) { return where(x > 0, x, expm1(x) * alpha); }

// A function of float64 from those that have kernels. None if there is no such formula.
Expr formula_in_doubles(const Node& node) {
  const Expr x = node.input(0);
  const std::string_view name = node.op().name;
  const auto setting = [&](Attr<float> key) -> double { return node.get_or(key, 1); };
  if (name == "LeakyRelu") return leaky(x, setting(attr::kAlpha));
  if (name == "PRelu") return leaky(x, node.input(1));
  if (name == "Elu" || name == "Selu") return exponential_unit(x, setting(attr::kAlpha)) * setting(attr::kGamma);
  if (name == "Celu") return exponential_unit(x / setting(attr::kAlpha), 1) * setting(attr::kAlpha);
  if (name == "HardSigmoid") return clamp(x * setting(attr::kAlpha) + setting(attr::kBeta), 0, 1);
  if (name == "Softplus") return maximum(x, 0) + log1p(exp(-abs(x)));
  if (name == "Softsign") return x / (abs(x) + 1);
  if (name == "Erf") return error_function(x);
  if (name == "Tan") return emit(op::Sin, {x}) / emit(op::Cos, {x});
  if (name == "Atan") return arc_tangent(x);
  if (name == "Asin") return arc_tangent(x / sqrt((1 - x) * (1 + x)));
  if (name == "Acos") return arc_tangent(sqrt((1 - x) / (1 + x))) * 2;
  if (name == "Sinh") return (expm1(x) - expm1(-x)) * 0.5;
  if (name == "Cosh") return (exp(x) + exp(-x)) * 0.5;
  if (name == "Asinh") return emit(op::Sign, {x}) * log1p(abs(x) * (1 + abs(x) / (1 + hypot(x, Expr(1).to(kF64)))));
  if (name == "Acosh") return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1));
  if (name == "Atanh") return (log1p(x) - log1p(-x)) * 0.5;
  if (name == "GlobalAveragePool") return mean(x, iota(2, x.rank()), true);
  if (name == "GlobalMaxPool") return reduce(op::ReduceMax, x, iota(2, x.rank()), true);
  if (is_among(name, "Gelu HardSwish Mish")) return node.op().decompose(node, aten::Recording::builder()).at(0);
  return {};
}

Exprs with_kernels(const Node& node, std::set<std::string>& narrowed) {
  if (node.is(op::ConstantOfShape) && node.output()->dtype() == kBF16) {
    const Tensor element = Tensor::filled(kF32, {1}, node.get(attr::kValue).to_doubles().at(0));
    return {emit(op::ConstantOfShape, {node.input(0)}, {{attr::kValue, element}}).to(kBF16)};
  }
  const Expr data = node.input(node.is(op::Where) ? 1 : 0);
  const DType type = data.dtype();
  const DType working = working_type(node, type);
  if (working == type) return {};
  if (node.is(op::Relu) && is_integer(type)) return {maximum(data, 0)};
  if (type == kF64) {
    if (const Expr formula = formula_in_doubles(node)) return {formula};
    narrowed.emplace(node.op().name);
  }
  return computed_in(node, type, working);
}

}  // namespace

std::set<std::string> use_types_with_kernels(Graph& graph) {
  std::set<std::string> narrowed;
  // A formula may use operators that need one in their turn.
  while (respell(graph, [&](const Node& node) { return with_kernels(node, narrowed); })) {
  }
  return narrowed;
}

}  // namespace cleave
