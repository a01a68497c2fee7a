// A product that arrived quantised runs on the 8-bit kernels, with its own integers and its own way to round.
#include "ops/quantised.h"
#include "ops/stored/images.h"
#include "rules/quantised/operands.h"
#include "targets/cpu/byte_weights.h"
#include "targets/cpu/families.h"
#include "targets/cpu/regions.h"

namespace cleave {
namespace {

namespace stored = abi::int8;

// QuantisedMatMul(x, w, scales)  =>  LinearInt8(x, packed, ...), and the same for QuantisedConv
Outcome lower_quantised_product(const Node& root, Patch& patch) {
  const Values inputs = add_byte_weights(patch, root);
  const Attributes attributes =
      quantiser_of(root).with({{abi::kChannels, root.input(kQuantisedScales)->dim(0).value()}});
  if (root.is(op::QuantisedMatMul)) return patch.replace(root, patch.add(op::LinearInt8, inputs, attributes));
  return replace_in_region(root, patch, op::ConvolutionInt8, {inputs.begin() + 1, inputs.end()},
                           attributes.with(window_of(root.attributes())));
}

// Product<static>(DequantizeLinear(QuantizeLinear(x)))  =>  Product<static>(x), where all three have one grid
Outcome skip_quantiser(const Node& root, Patch& patch) {
  const Node* dequantiser = root.input(kQuantisedData)->produced_by(op::DequantizeLinear);
  const Node* quantiser = dequantiser != nullptr ? dequantiser->input(0)->produced_by(op::QuantizeLinear) : nullptr;
  if (quantiser == nullptr) return no_match();
  if (grid_of(*quantiser) != grid_of(*dequantiser) || quantiser_of(root) != static_quantiser(grid_of(*quantiser)))
    return decline("it rounds to another grid");
  return patch.replace(root,
                       patch.add_like(root, inputs_with(root.inputs(), kQuantisedData, quantiser->input(0))).output());
}

bool has_more_than_a_bias(const Node& linear) {
  return is_gated(linear) || linear.input(abi::epilogue::kResidual) != nullptr || has_program(linear);
}

Outcome fuse_int8_gate(const Node& root, Patch& patch) {
  return fuse_quantised_gate(root, patch, op::LinearInt8, stored::kWeights.all(), stored::kGate.all());
}

}  // namespace

Outcome fuse_quantised_gate(const Node& root, Patch& patch, const OpDef& linear, std::span<const abi::Port> weights,
                            std::span<const abi::Port> gate_weights) {
  const Node* value = root.input(0)->produced_by(linear);
  const Node* gate = root.input(1)->produced_by(linear);
  if (value == nullptr || gate == nullptr) return no_match();
  if (has_activation(*value)) std::swap(value, gate);
  if (has_activation(*value) || !has_activation(*gate)) return no_match();
  const bool rounds_alike = !value->has(stored::kQuantiser) || quantiser_of(*value) == quantiser_of(*gate);
  if (value->input(abi::kInput) != gate->input(abi::kInput) || !rounds_alike ||
      value->input(stored::kCentre) != nullptr) {
    return decline("the two products have different inputs, or round them differently");
  }
  if (value->get(abi::kChannels) != gate->get(abi::kChannels)) return decline("the two products have different widths");
  if (has_more_than_a_bias(*value) || has_more_than_a_bias(*gate))
    return decline("a product has more than a bias after it");
  patch.consume(*value);
  patch.consume(*gate);
  Values inputs = inputs_with(value->inputs(), abi::kGateBias, gate->input(abi::epilogue::kBias));
  for (size_t i = 0; i < gate_weights.size(); ++i)
    inputs = inputs_with(inputs, gate_weights[i], gate->input(weights[i]));
  return patch.replace(root, patch.add(linear, inputs, gate->attributes()));
}

Rules quantised_kernel_rules() {
  return {{"skip-quantiser",
           "a quantised product with a float result rounds its input itself",
           {&op::QuantisedMatMul, &op::QuantisedConv},
           skip_quantiser},
          {"lower-quantised-product",
           "a product that arrived quantised runs on the 8-bit kernels",
           {&op::QuantisedMatMul, &op::QuantisedConv},
           lower_quantised_product,
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"fuse-quantised-gate",
           "a quantised product and the one that gates it are one operator",
           {&op::Mul},
           fuse_int8_gate,
           RuleKind::kFusion}};
}

}  // namespace cleave
