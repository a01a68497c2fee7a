// The operators of the QOperator form take the QDQ spelling, which the other rules and the targets know. A runtime
// makes its integer operators again of whatever is left in it.
#include <algorithm>

#include "ops/contrib_attributes.h"
#include "rules/quantised/operands.h"
#include "rules/quantised/quantised.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Each tensor is followed by its scale and its zero point.
constexpr size_t kInputsPerOperand = 3;
constexpr size_t kWeightsPlace = kInputsPerOperand;

// As scalars, since the standard operators would take vectors of one element for scales along an axis.
std::pair<Value*, Value*> add_grid(Patch& patch, const Node& node, size_t scale_place, DType dtype) {
  const Value* scale = node.input(scale_place);
  const Value* zero_point = node.input(scale_place + 1);
  const std::optional<double> step = scale != nullptr ? single_element(scale) : std::nullopt;
  const std::optional<double> zero = zero_point != nullptr ? single_element(zero_point) : 0.0;
  if (!step || !zero) throw_decline("the activations do not have one constant scale and zero point");
  if (scale->dtype() != DType::kF32 || (dtype != DType::kU8 && dtype != DType::kI8))
    throw_decline("it is not known to round f32 to bytes");
  return {patch.scalar(DType::kF32, *step), patch.scalar(dtype, *zero)};
}

Value* add_dequantised(Patch& patch, const Node& node, size_t place) {
  Value* bytes = node.input(place);
  if (bytes == nullptr) throw_decline("its input {} is missing", place);
  const auto [scale, zero_point] = add_grid(patch, node, place + 1, bytes->dtype());
  return patch.add(op::DequantizeLinear, {bytes, scale, zero_point});
}

// Without a zero point, the bytes have the type of `like`.
Value* add_quantised(Patch& patch, Value* floats, const Node& node, size_t scale_place, const Value& like) {
  const Value* given = node.input(scale_place + 1);
  const auto [scale, zero_point] = add_grid(patch, node, scale_place, (given != nullptr ? *given : like).dtype());
  return patch.add(op::QuantizeLinear, {floats, scale, zero_point});
}

Attributes attributes_for(const OpDef& in_floats, const Node& node) {
  if (node.get_or(attr::contrib::kChannelsLast, false)) throw_decline("its channels come last");
  Attributes attributes = node.attributes();
  attributes.erase(attr::contrib::kChannelsLast);
  for (const Attribute& attribute : attributes) {
    if (!in_floats.attributes.declares(attribute.name)) throw_decline("it has the attribute {}", attribute.name);
  }
  return attributes;
}

// A product's data, weights and bias as floats. `axis` is that of the weights' output channels, and `factor` joins
// their scales. The bias is null, or int32 in steps of the sums.
Values add_product_operands(Patch& patch, const Node& node, int64_t axis, const Value* bias, float factor = 1) {
  Value* weights = node.input(kWeightsPlace);
  const Value* given_scales = node.input(kWeightsPlace + 1);
  if (weights == nullptr || weights->constant() == nullptr || given_scales == nullptr || weights->rank() <= axis)
    throw_decline("the weights are not a constant matrix");
  const int64_t channels = weights->dim(axis).value();
  const Tensor scales = multiplied(scales_by_channel(*given_scales, channels), Tensor::scalar(DType::kF32, factor));
  const Tensor zero_points = zero_points_by_channel(*weights, node.input(kWeightsPlace + 2), channels);
  Value* data = add_dequantised(patch, node, 0);
  Values operands{data, patch.add(op::DequantizeLinear, {weights, patch.constant(scales), patch.constant(zero_points)},
                                  {{attr::kAxis, axis}})};
  if (bias == nullptr) return operands;

  const Tensor* sums = bias->constant();
  if (sums == nullptr || sums->dtype() != DType::kI32 || sums->rank() == 0 || sums->count() != channels ||
      sums->shape().back() != channels) {
    throw_decline("the bias is not a constant with an entry for each channel");
  }
  const Tensor steps = multiplied(scales, Tensor::scalar(DType::kF32, grid_of(*data->producer()).scale));
  const Values parts{patch.constant(sums->reshaped({channels})), patch.constant(steps),
                     patch.constant(Tensor::filled(DType::kI32, {channels}, 0))};
  operands.push_back(patch.add(op::DequantizeLinear, parts, {{attr::kAxis, 0}}));
  return operands;
}

// QLinearConv(q, ..., w, ...)  =>  QuantizeLinear(Conv(DequantizeLinear(q), DequantizeLinear(w))), and the same for
// QLinearMatMul
Outcome spell_qlinear_product(const Node& root, Patch& patch) {
  constexpr size_t kOutputScale = 6;
  constexpr size_t kBias = 8;
  const bool is_conv = root.op().name == "QLinearConv";
  if (!is_conv && (root.input(kWeightsPlace) == nullptr || !root.input(kWeightsPlace)->has_rank(2)))
    return decline("the weights are not a constant matrix");
  const OpDef& in_floats = is_conv ? op::Conv : op::MatMul;
  const Values operands = add_product_operands(patch, root, is_conv ? 0 : 1, root.input(kBias));
  Value* floats = patch.add(in_floats, operands, attributes_for(in_floats, root));
  return patch.replace(root, add_quantised(patch, floats, root, kOutputScale, *root.input(0)));
}

// The same for QGemm, whose result stays in floats unless it has a scale. Its alpha also scales its bias.
Outcome spell_qgemm(const Node& root, Patch& patch) {
  constexpr size_t kBias = 6;
  constexpr size_t kOutputScale = 7;
  const int64_t axis = root.get_or(attr::kTransB, false) ? 0 : 1;
  const Values operands = add_product_operands(patch, root, axis, root.input(kBias), root.get_or(attr::kAlpha, 1));
  Attributes attributes = attributes_for(op::Gemm, root);
  attributes.erase(attr::kAlpha);
  Value* floats = patch.add(op::Gemm, operands, attributes);
  if (root.input(kOutputScale) == nullptr) return patch.replace(root, floats);
  return patch.replace(root, add_quantised(patch, floats, root, kOutputScale, *root.input(0)));
}

struct QLinearForm {
  std::string_view name;
  const OpDef* in_floats;
  // 0 for any number of them, which then follow the result's scale and zero point.
  size_t operands;
};

constexpr std::array<QLinearForm, 7> kQLinearForms{{{"QLinearAdd", &op::Add, 2},
                                                    {"QLinearAveragePool", &op::AveragePool, 1},
                                                    {"QLinearConcat", &op::Concat, 0},
                                                    {"QLinearGlobalAveragePool", &op::GlobalAveragePool, 1},
                                                    {"QLinearLeakyRelu", &op::LeakyRelu, 1},
                                                    {"QLinearMul", &op::Mul, 2},
                                                    {"QLinearSigmoid", &op::Sigmoid, 1}}};

// QLinearAdd(a, ..., b, ...)  =>  QuantizeLinear(DequantizeLinear(a) + DequantizeLinear(b)), and so for the others
Outcome spell_qlinear_operator(const Node& root, Patch& patch) {
  const QLinearForm& form = *std::ranges::find(kQLinearForms, root.op().name, &QLinearForm::name);
  const bool is_variadic = form.operands == 0;
  const size_t first = is_variadic ? 2 : 0;
  const size_t end = is_variadic ? root.inputs().size() : form.operands * kInputsPerOperand;
  Values operands;
  for (size_t place = first; place < end; place += kInputsPerOperand)
    operands.push_back(add_dequantised(patch, root, place));
  if (operands.empty()) return no_match();
  Value* floats = patch.add(*form.in_floats, operands, attributes_for(*form.in_floats, root));
  return patch.replace(root, add_quantised(patch, floats, root, is_variadic ? 0 : end, *root.input(first)));
}

}  // namespace

Rules qoperator_rules() {
  // One scale for all channels is repeated for each.
  constexpr bool kMayGrowFile = true;
  std::vector<const OpDef*> others;
  others.reserve(kQLinearForms.size());
  for (const QLinearForm& form : kQLinearForms) others.push_back(&opaque_op("com.microsoft", form.name));
  return {{"spell-qlinear-product",
           "QLinearMatMul and QLinearConv are float products between DequantizeLinear and QuantizeLinear",
           {&standard_op("QLinearMatMul"), &standard_op("QLinearConv")},
           spell_qlinear_product,
           RuleKind::kSimplification,
           kMayGrowFile},
          {"spell-qgemm",
           "so is ONNX Runtime's QGemm",
           {&opaque_op("com.microsoft", "QGemm")},
           spell_qgemm,
           RuleKind::kSimplification,
           kMayGrowFile},
          {"spell-qlinear-operator", "so are its QLinearAdd and the other operators of that family", others,
           spell_qlinear_operator, RuleKind::kSimplification, kMayGrowFile}};
}

}  // namespace cleave
