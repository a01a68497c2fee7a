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
      {"IsNaN", {"", 10}},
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
  static const NameTable<Layer> table{{"Equal Less Greater", {}},     {"BitwiseAnd BitwiseOr BitwiseXor", {"", 13}},
                                      {"Add Sum", {"Add"}},           {"Sub", {"Subtract"}},
                                      {"Mul", {"Multiply"}},          {"Min", {"Minimum"}},
                                      {"Max", {"Maximum"}},           {"And", {"LogicalAnd"}},
                                      {"Or", {"LogicalOr"}},          {"Xor", {"LogicalXor", 2}},
                                      {"LessOrEqual", {"LessEqual"}}, {"GreaterOrEqual", {"GreaterEqual"}}};
  return table;
}

Layer layer_for(const NameTable<Layer>& table, const Node& node) {
  const Layer found = *table.find(node.op().name);
  return {found.type.empty() ? node.op().name : found.type, found.opset};
}

Value* broadcasting(Lowering& l, Layer kind, Values inputs, const Settings& more = {}) {
  return l.layer(kind, std::move(inputs), more.with({{"auto_broadcast", "numpy"}}));
}

Values unary(Lowering& l) { return {l.layer(layer_for(unary_layers(), l.node), {l.input(0)})}; }

Values binary(Lowering& l) {
  const Values& inputs = l.node.inputs();
  if (inputs.size() == 1) return inputs;
  Value* others = inputs.size() == 2 ? inputs.front() : l.add(l.node.op(), {inputs.begin(), inputs.end() - 1});
  return {broadcasting(l, layer_for(broadcasting_layers(), l.node), {others, inputs.back()})};
}

Values power(Lowering& l) {
  const DType dtype =
      is_float(l.input(0)->dtype()) || !is_float(l.input(1)->dtype()) ? l.input(0)->dtype() : l.input(1)->dtype();
  const Type type{dtype, l.result_type().shape};
  const Values operands{l.cast(l.input(0), dtype), l.cast(l.input(1), dtype)};
  return {
      l.cast(l.layer_giving({type}, {"Power"}, operands, {{"auto_broadcast", "numpy"}}).front(), l.input(0)->dtype())};
}

Values cast(Lowering& l) {
  Value* x = l.input(0);
  const DType dtype = l.result_type().dtype;
  // OpenVINO's CPU plugin holds booleans as bytes, and would cast 0.5 or 256 to false.
  if (dtype == DType::kBool && x->dtype() != dtype)
    return {broadcasting(l, {"NotEqual"}, {x, l.scalar(x->dtype(), 0)})};
  return {l.layer({"Convert"}, {x}, {{"destination_type", openvino_format::element_type_name(dtype)}})};
}

Values clip(Lowering& l) {
  const auto low = single_element(l.input(1));
  const auto high = single_element(l.input(2));
  const bool is_fixed = low && high && std::isfinite(*low) && std::isfinite(*high) && *low <= *high;
  if (!is_fixed || l.input(0)->dtype() != DType::kF32)
    throw_decline("Clamp takes only float32, between finite constants");
  return {l.layer({"Clamp"}, {l.input(0)}, {{"min", *low}, {"max", *high}})};
}

Value* number(Lowering& l, Attr<float> key) { return l.scalar(l.input(0)->dtype(), l.attributes.get(key)); }

// OpenVINO takes a vector of slopes to be one for each channel, where ONNX aligns it with the last axis.
Values parametric_relu(Lowering& l) {
  Value* x = l.input(0);
  Value* slopes = l.node.is(op::PRelu) ? l.input(1) : l.unsqueeze(number(l, attr::kAlpha), {0});
  if (product(slopes->shape()) != 1) slopes = l.unsqueeze(slopes, iota(0, x->rank() - slopes->rank()));
  return {l.layer({"PReLU"}, {x, x->has_rank(0) ? l.as_scalar(slopes) : slopes})};
}

Values hard_sigmoid(Lowering& l) {
  const bool is_standard = std::fabs(l.attributes.get(attr::kAlpha) * 6.0 - 1) < epsilon_of(DType::kF32) &&
                           l.attributes.get(attr::kBeta) == 0.5F;
  if (is_standard) return {l.layer({"HSigmoid", 5}, {l.input(0)})};
  return {l.clip(l.plus(l.times(l.input(0), number(l, attr::kAlpha)), number(l, attr::kBeta)), 0, 1)};
}

Values swish(Lowering& l) {
  return {l.layer({"Swish", 4}, l.attributes.get(attr::kAlpha) == 1 ? Values{l.input(0)}
                                                                    : Values{l.input(0), number(l, attr::kAlpha)})};
}

Values gelu(Lowering& l) {
  return {l.layer({"Gelu", 7}, {l.input(0)},
                  {{"approximation_mode", l.attributes.get(attr::kApproximate) == "tanh" ? "TANH" : "ERF"}})};
}

Values celu(Lowering& l) {
  const float alpha = l.node.get_or(attr::kAlpha, 1);
  return {l.times(l.add(op::Elu, {l.over(l.input(0), alpha)}), alpha)};
}

Values shrink(Lowering& l) {
  Value* x = l.input(0);
  Value* moved = l.minus(x, l.times(l.add(op::Sign, {x}), l.node.get_or(attr::kBias, 0)));
  return {l.where(l.apply(op::Greater, l.add(op::Abs, {x}), l.node.get_or(attr::kLambd, 0.5F)), moved, 0)};
}

Values dropout(Lowering& l) {
  if (is_random(l.node)) throw_decline("it is in training mode");
  return {l.input(0), l.filled(DType::kBool, {l.sizes(l.input(0))}, 1)};
}

Value* reduced_axes_of(Lowering& l) {
  if (const auto axes = reduced_axes(l.node)) return l.ints(*axes);
  Value* given = l.input(1);
  const bool means_all = given == nullptr || (given->dim(0) == 0 && !l.attributes.get(attr::kNoopWithEmptyAxes));
  return means_all ? l.range(l.size(l.sizes(l.input(0)), 0)) : given;
}

Values reduction(Lowering& l) {
  std::string_view type = l.node.op().name;
  if (l.input(0)->dtype() == DType::kBool) type = type == "ReduceMax" ? "ReduceLogicalOr" : "ReduceLogicalAnd";
  Value* axes = reduced_axes_of(l);
  if (axes->dim(0) == 0) return {is_among(type, "ReduceL1 ReduceL2") ? l.add(op::Abs, {l.input(0)}) : l.input(0)};
  return {l.layer({type, is_among(type, "ReduceL1 ReduceL2") ? 4 : 1}, {l.input(0), axes},
                  {l.flag("keep_dims", attr::kKeepdims)})};
}

Value* summed(Lowering& l, Value* x) { return l.add(op::ReduceSum, {x, l.input(1)}, l.attributes); }

Values log_sum_exp(Lowering& l) {
  Value* x = l.input(0);
  const auto largest = [&](const Attributes& attributes) {
    Value* found = l.add(op::ReduceMax, {x, l.input(1)}, attributes);
    return l.where(l.add(op::IsInf, {found}), 0, found);
  };
  Value* sum = summed(l, l.add(op::Exp, {l.minus(x, largest(l.attributes.with({{attr::kKeepdims, true}})))}));
  return {l.plus(l.add(op::Log, {sum}), largest(l.attributes))};
}

Values top_k(Lowering& l) {
  const Settings settings{{"axis", l.attributes.get(attr::kAxis)},
                          {"mode", l.attributes.get(attr::kLargest) ? "max" : "min"},
                          {"sort", "value"},
                          {"stable", "true"},
                          {"index_element_type", "i64"}};
  const Types types{l.result_type(), {DType::kI64, l.result_type().shape}};
  return l.layer_giving(types, {"TopK", 11}, {l.input(0), l.as_scalar(l.input(1))}, settings);
}

Values position(Lowering& l) {
  const int64_t axis = l.attributes.get(attr::kAxis);
  const bool takes_last = l.attributes.get(attr::kSelectLastIndex);
  Value* x = takes_last ? l.reverse(l.input(0), {axis}) : l.input(0);
  Value* found =
      l.add_node({op::TopK, {x, l.ints({1})}, {{attr::kAxis, axis}, {attr::kLargest, l.node.is(op::ArgMax)}}, 2})
          .output(1);
  if (takes_last) found = l.minus(l.minus(l.size(x, axis), 1), found);
  return {l.attributes.get(attr::kKeepdims) ? found : l.squeeze(found, {axis})};
}

Values hardmax(Lowering& l) {
  Value* x = l.input(0);
  const int64_t axis = l.attributes.get(attr::kAxis);
  Value* best = l.add(op::ArgMax, {x}, {{attr::kAxis, axis}, {attr::kKeepdims, false}});
  return {l.one_hot(best, l.size(x, axis), axis, l.scalar(x->dtype(), 1), l.scalar(x->dtype(), 0))};
}

Values matrix_product(Lowering& l) {
  Value* y = l.layer({"MatMul"}, {l.input(0), l.input(1)},
                     {l.flag("transpose_a", attr::kTransA), l.flag("transpose_b", attr::kTransB)});
  if (l.node.get_or(attr::kAlpha, 1) != 1) y = l.times(y, l.node.get_or(attr::kAlpha, 1));
  if (l.input(2) == nullptr) return {y};
  return {
      l.plus(y, l.node.get_or(attr::kBeta, 1) != 1 ? l.times(l.input(2), l.node.get_or(attr::kBeta, 1)) : l.input(2))};
}

Values einsum(Lowering& l) {
  std::string equation = l.attributes.get(attr::kEquation);
  std::erase(equation, ' ');
  return {l.layer({"Einsum", 7}, l.node.inputs(), {{"equation", equation}})};
}

// In (0, 1), so that its logarithm is finite.
Value* uniform_numbers(Lowering& l, Value* shape) {
  const Values inputs{shape, l.scalar(DType::kF32, 1e-12), l.scalar(DType::kF32, 1)};
  const Settings settings{{"output_type", "f32"}, {"global_seed", 0}, {"op_seed", 0}};
  return l.layer_giving({{DType::kF32, l.result_type().shape}}, {"RandomUniform", 8}, inputs, settings).front();
}

Values random_numbers(Lowering& l) {
  Value* shape = l.input(0) != nullptr ? l.sizes(l.input(0)) : l.ints(l.attributes.get(attr::kShape));
  Value* y = uniform_numbers(l, shape);
  if (l.node.op().name.starts_with("RandomUniform")) {
    y = l.plus(l.times(y, l.node.get_or(attr::kHigh, 1) - l.node.get_or(attr::kLow, 0)), l.node.get_or(attr::kLow, 0));
  } else {
    // Box and Muller's transform.
    Value* radius = l.add(op::Sqrt, {l.times(l.add(op::Log, {y}), -2)});
    Value* angle = l.times(uniform_numbers(l, shape), 2 * std::numbers::pi);
    y = l.plus(l.times(l.times(radius, l.add(op::Cos, {angle})), l.node.get_or(attr::kScale, 1)),
               l.node.get_or(attr::kMean, 0));
  }
  return {l.cast(y, l.result_type().dtype)};
}

}  // namespace

void add_math_lowerings(Lowerings& table) {
  unary_layers().for_each_name([&](std::string_view name) { table.add({{name, unary}}); });
  broadcasting_layers().for_each_name([&](std::string_view name) { table.add({{name, binary}}); });
  table.add({
      {"Identity", [](Lowering& l) -> Values { return {l.input(0)}; }},
      {"Dropout", dropout},
      {"Cast", cast},
      {"Div",
       [](Lowering& l) -> Values {
         return {broadcasting(l, {"Divide"}, l.node.inputs(), {{"m_pythondiv", "false"}})};
       }},
      {"Mod",
       [](Lowering& l) -> Values {
         return {broadcasting(l, l.attributes.get(attr::kFmod) ? Layer{"Mod", 2} : Layer{"FloorMod"}, l.node.inputs())};
       }},
      {"Pow", power},
      {"Mean", [](Lowering& l) -> Values { return {l.over(l.add(op::Sum, l.node.inputs()), l.node.inputs().size())}; }},
      {"Where", [](Lowering& l) -> Values { return {broadcasting(l, {"Select"}, l.node.inputs())}; }},
      {"BitShift",
       [](Lowering& l) -> Values {
         return {broadcasting(
             l, {l.node.get_or(attr::kDirection, "") == "LEFT" ? "BitwiseLeftShift" : "BitwiseRightShift", 15},
             l.node.inputs())};
       }},
      {"Reciprocal", [](Lowering& l) -> Values { return {l.over(1, l.input(0))}; }},
      {"Round",
       [](Lowering& l) -> Values { return {l.layer({"Round", 5}, {l.input(0)}, {{"mode", "half_to_even"}})}; }},
      {"IsInf",
       [](Lowering& l) -> Values {
         return {l.layer(
             {"IsInf", 10}, {l.input(0)},
             {l.flag("detect_negative", attr::kDetectNegative), l.flag("detect_positive", attr::kDetectPositive)})};
       }},
      {"Clip", clip},
      {"Elu", [](Lowering& l) -> Values { return {l.layer({"Elu"}, {l.input(0)}, l.attributes)}; }},
      {"Selu",
       [](Lowering& l) -> Values {
         return {l.layer({"Selu"}, {l.input(0), number(l, attr::kAlpha), number(l, attr::kGamma)})};
       }},
      {"Celu", celu},
      {"LeakyRelu PRelu", parametric_relu},
      {"ThresholdedRelu",
       [](Lowering& l) -> Values {
         return {l.where(l.apply(op::Greater, l.input(0), l.node.get_or(attr::kAlpha, 1)), l.input(0), 0)};
       }},
      {"Shrink", shrink},
      {"HardSigmoid", hard_sigmoid},
      {"Swish", swish},
      {"Gelu", gelu},
      {"ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2", reduction},
      {"ReduceSumSquare", [](Lowering& l) -> Values { return {summed(l, l.times(l.input(0), l.input(0)))}; }},
      {"ReduceLogSum", [](Lowering& l) -> Values { return {l.add(op::Log, {summed(l, l.input(0))})}; }},
      {"ReduceLogSumExp", log_sum_exp},
      {"CumSum",
       [](Lowering& l) -> Values {
         return {l.layer({"CumSum", 3}, {l.input(0), l.as_scalar(l.input(1))},
                         {l.flag("exclusive", attr::kExclusive), l.flag("reverse", attr::kReverse)})};
       }},
      {"TopK", top_k},
      {"ArgMax ArgMin", position},
      {"Hardmax", hardmax},
      {"Softmax", [](Lowering& l) -> Values { return {l.layer({"SoftMax", 8}, {l.input(0)}, l.attributes)}; }},
      {"LogSoftmax", [](Lowering& l) -> Values { return {l.layer({"LogSoftmax", 5}, {l.input(0)}, l.attributes)}; }},
      {"MatMul Gemm", matrix_product},
      {"Einsum", einsum},
      {"RandomUniform RandomUniformLike RandomNormal RandomNormalLike", random_numbers},
  });
}

}  // namespace cleave::openvino
