// Elementwise operators, reductions and products.
#include <cmath>
#include <numbers>

#include "formats/openvino/types.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

// The operators that only change their name. An empty one stays as it is.
const NameTable<Layer>& unary_layers() {
  static const NameTable<Layer> table{
      {"Abs Acos Asin Atan Cos Cosh Erf Exp Floor Log Relu Sigmoid Sign Sin Sinh Sqrt Tan Tanh", {}},
      {"Acosh Asinh Atanh Mish", {"", 4}},
      {"BitwiseNot", {"", 13}},
      {"Ceil", {"Ceiling"}},
      {"Neg", {"Negative"}},
      {"Not", {"LogicalNot"}},
      {"HardSwish", {"HSwish", 4}},
      {"Softplus", {"SoftPlus", 4}},
      {"Softsign", {"SoftSign", 9}}};
  return table;
}

const NameTable<Layer>& broadcasting_layers() {
  static const NameTable<Layer> table{{"Equal Less", {}},
                                      {"BitwiseAnd BitwiseOr BitwiseXor", {"", 13}},
                                      {"Add Sum", {"Add"}},
                                      {"Sub", {"Subtract"}},
                                      {"Mul", {"Multiply"}},
                                      {"Min", {"Minimum"}},
                                      {"Max", {"Maximum"}},
                                      {"And", {"LogicalAnd"}},
                                      {"Or", {"LogicalOr"}},
                                      {"Xor", {"LogicalXor", 2}},
                                      {"LessOrEqual", {"LessEqual"}}};
  return table;
}

Exprs is_infinite(Lowering& l) {
  const Expr x = l.input(0);
  const bool positive = l.attributes.get(attr::kDetectPositive);
  const bool negative = l.attributes.get(attr::kDetectNegative);
  if (!positive && !negative) return {x > HUGE_VAL};
  return {equal(positive && negative ? abs(x) : x, positive ? HUGE_VAL : -HUGE_VAL)};
}

Layer layer_for(const NameTable<Layer>& table, const Node& node) {
  const Layer found = *table.find(node.op().name);
  return {found.type.empty() ? node.op().name : found.type, found.opset};
}

Expr broadcasting(Lowering& l, Layer kind, const Exprs& inputs, const Settings& more = {}) {
  return l.layer(kind, inputs, more.with({{"auto_broadcast", "numpy"}}));
}

Exprs unary(Lowering& l) { return {l.layer(layer_for(unary_layers(), l.node), {l.input(0)})}; }

Exprs binary(Lowering& l) {
  Exprs inputs = l.inputs();
  if (inputs.size() == 1) return inputs;
  const Expr others =
      inputs.size() == 2 ? inputs.front() : emit(l, l.node.op(), Exprs(inputs.begin(), inputs.end() - 1));
  return {broadcasting(l, layer_for(broadcasting_layers(), l.node), {others, inputs.back()})};
}

Exprs power(Lowering& l) {
  const DType dtype =
      is_float(l.input(0)->dtype()) || !is_float(l.input(1)->dtype()) ? l.input(0)->dtype() : l.input(1)->dtype();
  const Type type{dtype, l.result_type().shape};
  const Exprs operands{l.input(0).to(dtype), l.input(1).to(dtype)};
  return {l.layer_giving({type}, {"Power"}, operands, {{"auto_broadcast", "numpy"}}).front().to(l.input(0)->dtype())};
}

Exprs cast(Lowering& l) {
  const Expr x = l.input(0);
  const DType dtype = l.result_type().dtype;
  // OpenVINO's CPU plugin holds booleans as bytes, and would cast 0.5 or 256 to false.
  if (dtype == DType::kBool && x->dtype() != dtype)
    return {broadcasting(l, {"NotEqual"}, {x, scalar(l, x->dtype(), 0)})};
  return {l.layer({"Convert"}, {x}, {{"destination_type", openvino_format::element_type_name(dtype)}})};
}

Exprs clip(Lowering& l) {
  const auto low = single_element(l.input(1));
  const auto high = single_element(l.input(2));
  const bool is_fixed = low && high && std::isfinite(*low) && std::isfinite(*high) && *low <= *high;
  if (!is_fixed || l.input(0)->dtype() != DType::kF32)
    throw_decline("Clamp takes only float32, between finite constants");
  return {l.layer({"Clamp"}, {l.input(0)}, {{"min", *low}, {"max", *high}})};
}

Expr number(Lowering& l, Attr<float> key) { return scalar(l, l.input(0)->dtype(), l.attributes.get(key)); }

// OpenVINO takes a vector of slopes to be one for each channel, where ONNX aligns it with the last axis.
Exprs parametric_relu(Lowering& l) {
  const Expr x = l.input(0);
  Expr slopes = l.node.is(op::PRelu) ? l.input(1) : unsqueeze(number(l, attr::kAlpha), {0});
  if (product(slopes->shape()) != 1) slopes = unsqueeze(slopes, iota(0, x->rank() - slopes->rank()));
  return {l.layer({"PReLU"}, {x, x->has_rank(0) ? as_scalar(slopes) : slopes})};
}

Exprs hard_sigmoid(Lowering& l) {
  const bool is_standard = std::fabs(l.attributes.get(attr::kAlpha) * 6.0 - 1) < epsilon_of(DType::kF32) &&
                           l.attributes.get(attr::kBeta) == 0.5F;
  if (is_standard) return {l.layer({"HSigmoid", 5}, {l.input(0)})};
  return {clip(l.input(0) * number(l, attr::kAlpha) + number(l, attr::kBeta), 0, 1)};
}

Exprs swish(Lowering& l) {
  return {l.layer({"Swish", 4}, l.attributes.get(attr::kAlpha) == 1 ? Exprs{l.input(0)}
                                                                    : Exprs{l.input(0), number(l, attr::kAlpha)})};
}

Exprs gelu(Lowering& l) {
  return {l.layer({"Gelu", 7}, {l.input(0)},
                  {{"approximation_mode", l.attributes.get(attr::kApproximate) == "tanh" ? "TANH" : "ERF"}})};
}

Exprs celu(Lowering& l) {
  const float alpha = l.node.get_or(attr::kAlpha, 1);
  return {apply(op::Elu, l.input(0) / alpha) * alpha};
}

Exprs shrink(Lowering& l) {
  const Expr x = l.input(0);
  const Expr moved = x - apply(op::Sign, x) * l.node.get_or(attr::kBias, 0);
  return {where(abs(x) > l.node.get_or(attr::kLambd, 0.5F), moved, 0)};
}

Exprs dropout(Lowering& l) {
  if (is_random(l.node)) throw_decline("it is in training mode");
  return {l.input(0), full(l, DType::kBool, {l.input(0).sizes()}, 1)};
}

Expr reduced_axes_of(Lowering& l) {
  if (const auto axes = reduced_axes(l.node)) return pack(l, {*axes});
  const Expr given = l.input(1);
  const bool means_all = given == nullptr || (given->dim(0) == 0 && !l.attributes.get(attr::kNoopWithEmptyAxes));
  return means_all ? arange(l, l.input(0).sizes().size(0)) : given;
}

Exprs reduction(Lowering& l) {
  std::string_view type = l.node.op().name;
  if (l.input(0)->dtype() == DType::kBool) type = type == "ReduceMax" ? "ReduceLogicalOr" : "ReduceLogicalAnd";
  const Expr axes = reduced_axes_of(l);
  if (axes->dim(0) == 0) return {is_among(type, "ReduceL1 ReduceL2") ? abs(l.input(0)) : l.input(0)};
  return {l.layer({type, is_among(type, "ReduceL1 ReduceL2") ? 4 : 1}, {l.input(0), axes},
                  {l.flag("keep_dims", attr::kKeepdims)})};
}

Expr summed(Lowering& l, Expr x) { return emit(l, op::ReduceSum, {x, l.input(1)}, l.attributes); }

Exprs log_sum_exp(Lowering& l) {
  const Expr x = l.input(0);
  const auto largest = [&](const Attributes& attributes) {
    const Expr found = emit(l, op::ReduceMax, {x, l.input(1)}, attributes);
    return where(apply(op::IsInf, found), 0, found);
  };
  const Expr sum = summed(l, exp(x - largest(l.attributes.with({{attr::kKeepdims, true}}))));
  return {log(sum) + largest(l.attributes)};
}

Exprs top_k(Lowering& l) {
  const Settings settings{{"axis", l.attributes.get(attr::kAxis)},
                          {"mode", l.attributes.get(attr::kLargest) ? "max" : "min"},
                          {"sort", "value"},
                          {"stable", "true"},
                          {"index_element_type", "i64"}};
  const Types types{l.result_type(), {DType::kI64, l.result_type().shape}};
  return l.layer_giving(types, {"TopK", 11}, {l.input(0), as_scalar(l.input(1))}, settings);
}

Exprs position(Lowering& l) {
  const int64_t axis = l.attributes.get(attr::kAxis);
  const bool takes_last = l.attributes.get(attr::kSelectLastIndex);
  const Expr x = takes_last ? reverse(l.input(0), {axis}) : l.input(0);
  Expr found =
      emit_all(l, op::TopK, {x, Ints{1}}, {{attr::kAxis, axis}, {attr::kLargest, l.node.is(op::ArgMax)}}, 2)[1];
  if (takes_last) found = x.size(axis) - 1 - found;
  return {l.attributes.get(attr::kKeepdims) ? found : squeeze(found, {axis})};
}

Exprs hardmax(Lowering& l) {
  const Expr x = l.input(0);
  const int64_t axis = l.attributes.get(attr::kAxis);
  const Expr best = emit(l, op::ArgMax, {x}, {{attr::kAxis, axis}, {attr::kKeepdims, false}});
  return {one_hot(best, x.size(axis), axis, scalar(l, x->dtype(), 1), scalar(l, x->dtype(), 0))};
}

Exprs matrix_product(Lowering& l) {
  Expr y = l.layer({"MatMul"}, {l.input(0), l.input(1)},
                   {l.flag("transpose_a", attr::kTransA), l.flag("transpose_b", attr::kTransB)});
  if (l.node.get_or(attr::kAlpha, 1) != 1) y = y * l.node.get_or(attr::kAlpha, 1);
  if (l.input(2) == nullptr) return {y};
  return {y + (l.node.get_or(attr::kBeta, 1) != 1 ? l.input(2) * l.node.get_or(attr::kBeta, 1) : l.input(2))};
}

Exprs einsum(Lowering& l) {
  std::string equation = l.attributes.get(attr::kEquation);
  std::erase(equation, ' ');
  return {l.layer({"Einsum", 7}, l.inputs(), {{"equation", equation}})};
}

// In (0, 1), so that its logarithm is finite.
Expr uniform_numbers(Lowering& l, Expr shape) {
  const Exprs inputs{shape, scalar(l, DType::kF32, 1e-12), scalar(l, DType::kF32, 1)};
  const Settings settings{{"output_type", "f32"}, {"global_seed", 0}, {"op_seed", 0}};
  return l.layer_giving({{DType::kF32, l.result_type().shape}}, {"RandomUniform", 8}, inputs, settings).front();
}

Exprs random_numbers(Lowering& l) {
  const Expr shape = l.input(0) != nullptr ? l.input(0).sizes() : pack(l, {l.attributes.get(attr::kShape)});
  Expr y = uniform_numbers(l, shape);
  if (l.node.op().name.starts_with("RandomUniform")) {
    y = y * (l.node.get_or(attr::kHigh, 1) - l.node.get_or(attr::kLow, 0)) + l.node.get_or(attr::kLow, 0);
  } else {
    // Box and Muller's transform.
    const Expr radius = sqrt(log(y) * -2);
    const Expr angle = uniform_numbers(l, shape) * (2 * std::numbers::pi);
    y = radius * apply(op::Cos, angle) * l.node.get_or(attr::kScale, 1) + l.node.get_or(attr::kMean, 0);
  }
  return {y.to(l.result_type().dtype)};
}

}  // namespace

void add_math_lowerings(Lowerings& table) {
  unary_layers().for_each_name([&](std::string_view name) { table.add({{name, unary}}); });
  broadcasting_layers().for_each_name([&](std::string_view name) { table.add({{name, binary}}); });
  table.add({
      {"Identity", [](Lowering& l) -> Exprs { return {l.input(0)}; }},
      {"Dropout", dropout},
      {"Cast", cast},
      {"Div",
       [](Lowering& l) -> Exprs { return {broadcasting(l, {"Divide"}, l.inputs(), {{"m_pythondiv", "false"}})}; }},
      {"Mod",
       [](Lowering& l) -> Exprs {
         return {broadcasting(l, l.attributes.get(attr::kFmod) ? Layer{"Mod", 2} : Layer{"FloorMod"}, l.inputs())};
       }},
      {"Pow", power},
      {"Mean", [](Lowering& l) -> Exprs { return {emit(l, op::Sum, l.inputs()) / l.node.inputs().size()}; }},
      {"Where", [](Lowering& l) -> Exprs { return {broadcasting(l, {"Select"}, l.inputs())}; }},
      {"BitShift",
       [](Lowering& l) -> Exprs {
         return {broadcasting(
             l, {l.node.get_or(attr::kDirection, "") == "LEFT" ? "BitwiseLeftShift" : "BitwiseRightShift", 15},
             l.inputs())};
       }},
      {"Reciprocal", [](Lowering& l) -> Exprs { return {1 / l.input(0)}; }},
      {"Round", [](Lowering& l) -> Exprs { return {l.layer({"Round", 5}, {l.input(0)}, {{"mode", "half_to_even"}})}; }},
      // On AVX2, OpenVINO's own IsNaN and IsInf overwrite their input when they are fused with its other readers.
      {"IsNaN", [](Lowering& l) -> Exprs { return {broadcasting(l, {"NotEqual"}, {l.input(0), l.input(0)})}; }},
      {"IsInf", is_infinite},
      // On AVX-512, OpenVINO's own Greater and GreaterEqual are true of a NaN.
      {"Greater", [](Lowering& l) -> Exprs { return {broadcasting(l, {"Less"}, {l.input(1), l.input(0)})}; }},
      {"GreaterOrEqual",
       [](Lowering& l) -> Exprs { return {broadcasting(l, {"LessEqual"}, {l.input(1), l.input(0)})}; }},
      {"Clip", clip},
      {"Elu", [](Lowering& l) -> Exprs { return {l.layer({"Elu"}, {l.input(0)}, l.attributes)}; }},
      {"Selu",
       [](Lowering& l) -> Exprs {
         return {l.layer({"Selu"}, {l.input(0), number(l, attr::kAlpha), number(l, attr::kGamma)})};
       }},
      {"Celu", celu},
      {"LeakyRelu PRelu", parametric_relu},
      {"ThresholdedRelu",
       [](Lowering& l) -> Exprs { return {where(l.input(0) > l.node.get_or(attr::kAlpha, 1), l.input(0), 0)}; }},
      {"Shrink", shrink},
      {"HardSigmoid", hard_sigmoid},
      {"Swish", swish},
      {"Gelu", gelu},
      {"ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2", reduction},
      {"ReduceSumSquare", [](Lowering& l) -> Exprs { return {summed(l, l.input(0) * l.input(0))}; }},
      {"ReduceLogSum", [](Lowering& l) -> Exprs { return {log(summed(l, l.input(0)))}; }},
      {"ReduceLogSumExp", log_sum_exp},
      {"CumSum",
       [](Lowering& l) -> Exprs {
         return {l.layer({"CumSum", 3}, {l.input(0), as_scalar(l.input(1))},
                         {l.flag("exclusive", attr::kExclusive), l.flag("reverse", attr::kReverse)})};
       }},
      {"TopK", top_k},
      {"ArgMax ArgMin", position},
      {"Hardmax", hardmax},
      {"Softmax", [](Lowering& l) -> Exprs { return {l.layer({"SoftMax", 8}, {l.input(0)}, l.attributes)}; }},
      {"LogSoftmax", [](Lowering& l) -> Exprs { return {l.layer({"LogSoftmax", 5}, {l.input(0)}, l.attributes)}; }},
      {"MatMul Gemm", matrix_product},
      {"Einsum", einsum},
      {"RandomUniform RandomUniformLike RandomNormal RandomNormalLike", random_numbers},
  });
}

}  // namespace cleave::openvino
