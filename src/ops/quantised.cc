#include "ops/quantised.h"

#include "ops/expr/tensors.h"
#include "ops/inference.h"
#include "ops/stored/images.h"
#include "ops/window.h"

namespace cleave {
namespace {

namespace stored = abi::int8;

AttributeSchema quantiser_attributes() {
  return {required<std::string>(stored::kQuantiser),
          {Attr<float>(stored::kInputScale), 1.0F},
          {Attr<int64_t>(stored::kInputZeroPoint), 0}};
}

Expr there_and_back(Expr x, double scale, double zero_point) {
  const Expr step = scalar(x.builder(), DType::kF32, scale);
  const Expr zero = scalar(x.builder(), DType::kU8, zero_point);
  return apply(op::DequantizeLinear, apply(op::QuantizeLinear, x, step, zero), step, zero);
}

// These are the spellings in which runtimes look for integer kernels.
Values decompose_product(const Node& node, Builder& builder) {
  const bool is_conv = node.is(op::QuantisedConv);
  const Attributes window = is_conv ? window_of(node.attributes()) : Attributes{};
  const Expr x(builder, node.input(kQuantisedData));
  const Expr weights(builder, node.input(kQuantisedWeights));
  const auto by_channel = [&](QuantisedInput input) {
    const Expr vector(builder, node.input(input));
    return is_conv ? along_axis(vector, 1, weights->rank()) : vector;
  };
  Expr product;
  if (node.get(stored::kQuantiser) == stored::kDynamic) {
    const Exprs bytes = emit_all(builder, op::DynamicQuantizeLinear, {x}, {}, 3);
    const OpDef& multiply = standard_op(is_conv ? "ConvInteger" : "MatMulInteger");
    const Expr sums = emit(builder, multiply, {bytes[0], weights, bytes[2]}, window);
    product = sums.to(DType::kF32) * (bytes[1] * by_channel(kQuantisedScales));
  } else {
    const auto zero_point = static_cast<double>(node.get(stored::kInputZeroPoint));
    const Expr floats =
        emit(builder, op::DequantizeLinear, {weights, node.input(kQuantisedScales)}, {{attr::kAxis, is_conv ? 0 : 1}});
    const Expr rounded = there_and_back(x, node.get(stored::kInputScale), zero_point);
    product = emit(builder, is_conv ? op::Conv : op::MatMul, {rounded, floats}, window);
  }
  return {node.input(kQuantisedBias) != nullptr ? product + by_channel(kQuantisedBias) : product};
}

}  // namespace

Attributes quantiser_of(const Node& product) {
  return {{stored::kQuantiser, product.get(stored::kQuantiser)},
          {stored::kInputScale, product.get(stored::kInputScale)},
          {stored::kInputZeroPoint, product.get(stored::kInputZeroPoint)}};
}

const OpDef op::QuantisedMatMul{.name = "QuantisedMatMul",
                                .domain = kNeutralDomain,
                                .min_inputs = 2,
                                .max_inputs = 4,
                                .traits = kComputeBound | kDiscontinuous | kNoFp16Form,
                                .attributes = quantiser_attributes(),
                                .infer = [](const Node& node) { return op::MatMul.infer(node); },
                                .flops = [](const Node& node) { return op::MatMul.flops(node); },
                                .decompose = decompose_product};

const OpDef op::QuantisedConv{
    .name = "QuantisedConv",
    .domain = kNeutralDomain,
    .min_inputs = 2,
    .max_inputs = 4,
    .traits = kComputeBound | kDiscontinuous | kNoFp16Form,
    .attributes =
        quantiser_attributes().with(window_attributes()).with({required(attr::kKernelShape), {attr::kGroup, 1}}),
    .normalise = [](const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); },
    .infer = [](const Node& node) { return op::Conv.infer(node); },
    .flops = [](const Node& node) { return op::Conv.flops(node); },
    .decompose = decompose_product};

}  // namespace cleave
