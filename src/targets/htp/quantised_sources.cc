// Brings a model that another tool has quantised into the forms that the provider takes and computes accurately.
#include <cmath>

#include "analysis/operands.h"
#include "targets/htp/htp.h"
#include "targets/htp/qdq/encoding.h"
#include "targets/htp/qdq/roles.h"

namespace cleave::htp {
namespace {

// com.microsoft's QuantizeLinear or DequantizeLinear  =>  the standard's, which has had 16 and 4 bits since opset 21
Outcome use_standard_quantiser(const Node& root, Patch& patch) {
  if (root.inputs().size() < 2 || root.input(0) == nullptr || root.input(1) == nullptr) return no_match();
  Attributes attributes = root.attributes();
  attributes.erase(attr::kAxis);
  if (attributes != Attributes{}) return decline("it has an attribute that is not known");
  const OpDef& standard = root.op().name == "QuantizeLinear" ? op::QuantizeLinear : op::DequantizeLinear;
  return patch.replace(root, patch.add(standard, root.inputs(), root.attributes()));
}

// MaxPool(QuantizeLinear(x))  =>  QuantizeLinear(MaxPool(DequantizeLinear(...))) on one grid, and so for the operators
// that only move elements. The QOperator form applies them to the integers themselves.
Outcome move_floats_not_integers(const Node& root, Patch& patch) {
  const Node* quantiser = root.input(0)->produced_by(op::QuantizeLinear);
  if (quantiser == nullptr || quantiser->input(0)->dtype() != DType::kF32 || !root.uses_only_first_output())
    return no_match();
  Value* scale = quantiser->input(1);
  Value* zero_point = quantiser->input(2);
  const std::optional<double> step = single_element(scale);
  if (!step || *step <= 0 || !std::isnormal(static_cast<float>(*step)) || scale->dtype() != DType::kF32 ||
      zero_point == nullptr)
    return decline("the integers do not have one positive scale and a zero point");
  if (bit_width(zero_point->dtype()) > 16 || !is_integer(zero_point->dtype())) return no_match();
  Values inputs = root.inputs();
  inputs[0] = patch.add(op::DequantizeLinear, {root.input(0), scale, zero_point});
  return patch.replace(
      root, patch.add(op::QuantizeLinear, {patch.add(root.op(), inputs, root.attributes()), scale, zero_point}));
}

// Of a DequantizeLinear that has one constant scale and zero point.
std::optional<Encoding> encoding_behind(const Value* value) {
  const Node* node = value != nullptr ? value->produced_by(op::DequantizeLinear) : nullptr;
  if (node == nullptr || value->dtype() != DType::kF32) return std::nullopt;
  const std::optional<double> scale = single_element(node->input(1));
  const std::optional<double> zero_point = node->input(2) != nullptr ? single_element(node->input(2)) : 0;
  if (!scale || !zero_point) return std::nullopt;
  return Encoding{node->input(0)->dtype(), static_cast<float>(*scale), static_cast<int32_t>(*zero_point)};
}

bool has_uint16(const Value* value) {
  const std::optional<Encoding> encoding = encoding_behind(value);
  return encoding && encoding->type == DType::kU16;
}

// MatMul(uint16, computed uint16)  =>  MatMul(uint16, int16). The provider would narrow the second to 8 bits.
Outcome keep_second_factor_wide(const Node& root, Patch& patch) {
  if (!has_uint16(root.input(0)) || !has_uint16(root.input(1)) || is_fixed(root.input(1))) return no_match();
  const Encoding encoding = signed_encoding(encoding_behind(root.input(1)).value().range());
  return patch.replace(root, patch.add(op::MatMul, {root.input(0), add_rounding(patch, root.input(1), encoding)}));
}

// Mul(x, y) in uint16, where x is_fused_wrongly  =>  the same, with x in an encoding of its own
Outcome keep_product_unfused(const Node& root, Patch& patch) {
  for (const size_t index : {0, 1}) {
    Value* x = root.input(index);
    if (!has_uint16(x) || !is_fused_wrongly(root, index)) continue;
    Values inputs = root.inputs();
    inputs[index] = add_rounding(patch, x, unfused_encoding(encoding_behind(x).value()));
    return patch.replace(root, patch.add(op::Mul, inputs));
  }
  return no_match();
}

// A normalisation of uint16 with a gain in int8, which is refused  =>  the same gain in uint8
Outcome make_gain_unsigned(const Node& root, Patch& patch) {
  constexpr int32_t kShift = 128;
  const std::optional<Encoding> gain = encoding_behind(root.input(1));
  if (!has_uint16(root.input(0)) || !gain || gain->type != DType::kI8) return no_match();
  const Tensor* bytes = root.input(1)->producer()->input(0)->constant();
  if (bytes == nullptr) return decline("its gain is computed");
  Ints shifted = bytes->to_ints();
  for (int64_t& integer : shifted) integer += kShift;
  Values inputs = root.inputs();
  inputs[1] = patch.add(op::DequantizeLinear,
                        {patch.constant(Tensor::of_ints(DType::kU8, bytes->shape(), shifted)),
                         patch.scalar(DType::kF32, gain->scale), patch.scalar(DType::kU8, gain->zero_point + kShift)});
  return patch.replace(root, patch.add_like(root, inputs).outputs());
}

}  // namespace

Rules standard_quantiser_rules() {
  return {{"use-standard-quantiser",
           "htp: com.microsoft's QuantizeLinear and DequantizeLinear are the standard's",
           {&opaque_op("com.microsoft", "QuantizeLinear"), &opaque_op("com.microsoft", "DequantizeLinear")},
           use_standard_quantiser,
           RuleKind::kLowering},
          {"move-floats-not-integers",
           "htp: a pool or a reshaping of quantised integers lies between DequantizeLinear and QuantizeLinear",
           {&op::MaxPool, &op::Flatten, &op::Reshape, &op::Transpose, &op::Squeeze, &op::Unsqueeze},
           move_floats_not_integers,
           RuleKind::kLowering}};
}

Rules quantised_operand_rules() {
  return {{"keep-second-factor-wide",
           "htp: the second of two computed 16-bit factors is int16",
           {&op::MatMul},
           keep_second_factor_wide,
           RuleKind::kLowering},
          {"keep-product-unfused",
           "htp: a conversion keeps a 16-bit SiLU or group normalisation from being fused",
           {&op::Mul},
           keep_product_unfused,
           RuleKind::kLowering},
          {"make-gain-unsigned",
           "htp: the 8-bit gain of a 16-bit normalisation is uint8",
           {&op::LayerNormalization, &op::InstanceNormalization, &op::RMSNormalization},
           make_gain_unsigned,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave::htp
