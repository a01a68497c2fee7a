// The dynamic and the QDQ spelling of a product of bytes.
#include <algorithm>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "ops/quantised.h"
#include "ops/stored/images.h"
#include "ops/window.h"
#include "rules/quantised/operands.h"
#include "rules/quantised/quantised.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

namespace stored = abi::int8;

// The window of a Conv or a ConvInteger, without the attributes that a QuantisedConv lacks.
Attributes plain_window(const Node& conv, const Tensor& weights) {
  if (conv.get_or(attr::kGroup, 1) != 1) throw_decline("it has groups");
  if (conv.get_or(attr::kAutoPad, "NOTSET") != "NOTSET") throw_decline("it pads automatically");
  if (weights.rank() != 3 && weights.rank() != 4) throw_decline("its window does not have one or two axes");
  const Ints kernel(weights.shape().begin() + 2, weights.shape().end());
  Attributes window = window_of(conv.attributes());
  if (window.get_or(attr::kKernelShape, kernel) != kernel) throw_decline("kernel_shape does not fit the weights");
  window.set({attr::kKernelShape, kernel});
  return window;
}

struct Product {
  Value* data;
  Attributes quantiser;
  Tensor weights;
  Tensor scales;
  Value* bias = nullptr;
};

// `conv` is null for a matrix product.
Value* add_product(Patch& patch, const Product& product, const Node* conv) {
  const int64_t k = product.weights.count() / product.scales.count();
  if (k > stored::kLargestK) throw_decline("each sum has so many terms that it could overflow");
  if (!product.data->has_shape() || product.data->rank() == 0) throw_decline("the input's rank is not known");
  const int64_t inputs = product.weights.shape()[conv != nullptr ? 1 : 0];
  if (product.data->dim(conv != nullptr ? 1 : -1) != inputs) throw_decline("the input's channels are not known");
  const Values operands{product.data, patch.constant(product.weights), product.bias, patch.constant(product.scales)};
  if (conv == nullptr) return patch.add(op::QuantisedMatMul, operands, product.quantiser);
  return patch.add(op::QuantisedConv, operands, product.quantiser.with(plain_window(*conv, product.weights)));
}

// The axis of the output channels.
int64_t channel_axis(const Value& weights, bool is_conv) {
  if (is_conv ? weights.rank() < 3 : weights.rank() != 2) throw_decline("the weights are {}", weights.type());
  return is_conv ? 0 : 1;
}

// Cast(MatMulInteger(q, w, zero)) * (scale * scales), with q, scale and zero from DynamicQuantizeLinear(x)
//   =>  QuantisedMatMul<dynamic>(x, w, scales), and the same for ConvInteger
Outcome raise_dynamic(const Node& root, Patch& patch) {
  m::Any sums, scale;
  m::Constant scales;
  m::Op cast{op::Cast};
  // Layers with equal scales may share their product.
  if (!Patch::match_shared(root.output(), m::Mul(cast(sums), m::Mul(scale, scales)))) return no_match();
  const Node* multiply = sums->producer();
  const Node* quantiser = scale->produced_by(op::DynamicQuantizeLinear);
  const bool is_conv = multiply != nullptr && multiply->is(standard_op("ConvInteger"));
  if (quantiser == nullptr || multiply == nullptr || (!is_conv && !multiply->is(standard_op("MatMulInteger"))))
    return no_match();
  if (quantiser->output_count() != 3 || scale->output_index() != 1 || multiply->input(0) != quantiser->output(0) ||
      multiply->input(2) != quantiser->output(2)) {
    return decline("the bytes, the scale and the zero point do not come from one quantiser");
  }
  const Value& weights = *multiply->input(1);
  const int64_t axis = channel_axis(weights, is_conv);
  const Tensor integers = signed_weights(weights, multiply->input(3), axis);
  const int64_t channels = integers.shape()[axis];
  const int64_t from_the_end = is_conv ? weights.rank() - 1 : 1;
  const bool runs_along_channels = scales->rank() >= from_the_end && scales->dim(-from_the_end) == channels;
  if (!does_not_widen(scales, sums) || (scales.tensor().count() != 1 && !runs_along_channels))
    return decline("the scales are {}, expected one for each output channel", scales->type());
  patch.consume(*multiply);
  const Product product{quantiser->input(0),
                        {{stored::kQuantiser, std::string(stored::kDynamic)}},
                        integers,
                        scales_by_channel(*static_cast<Value*>(scales), channels)};
  return patch.replace(root, add_product(patch, product, is_conv ? multiply : nullptr));
}

Value* add_float_bias(Patch& patch, Value* bias, int64_t channels) {
  if (bias == nullptr) return nullptr;
  if (!bias->has_rank(1) || bias->dim(0) != channels) throw_decline("the bias is {}", bias->type());
  const Node* dequantiser = bias->produced_by(op::DequantizeLinear);
  return dequantiser != nullptr ? patch.constant(dequantised_vector(*dequantiser)) : bias;
}

// MatMul(DequantizeLinear(q), DequantizeLinear(w))  =>  QuantisedMatMul<static>(DequantizeLinear(q), w, scales), and
// the same for Gemm and Conv. Rounding the dequantised numbers gives q again.
Outcome raise_static(const Node& root, Patch& patch) {
  const Node* data = root.input(0)->produced_by(op::DequantizeLinear);
  const Node* weights = root.input(1)->produced_by(op::DequantizeLinear);
  if (weights == nullptr || weights->input(0)->constant() == nullptr) return no_match();
  if (data == nullptr) return no_match();
  const bool is_gemm = root.is(op::Gemm);
  if (is_gemm && (root.get(attr::kTransA) || root.get(attr::kAlpha) != 1 || root.get(attr::kBeta) != 1))
    return decline("it transposes its input, or alpha or beta is not 1");

  const bool is_transposed = is_gemm && root.get(attr::kTransB);
  const int64_t axis = channel_axis(*weights->input(0), root.is(op::Conv)) - (is_transposed ? 1 : 0);
  const int64_t scaled_axis = weights->get_or(attr::kAxis, 1);
  const bool runs_along_channels = scaled_axis == axis || scaled_axis == axis - weights->input(0)->rank();
  if (weights->get_or(attr::kBlockSize, 0) != 0 || (!single_element(weights->input(1)) && !runs_along_channels))
    return decline("the weights do not have one scale for each output channel");
  const Grid grid = grid_of(*data);
  const Tensor integers = signed_weights(*weights->input(0), weights->input(2), axis);
  const int64_t channels = integers.shape()[axis];
  const Product product{data->output(), static_quantiser(grid), is_transposed ? transposed(integers, {1, 0}) : integers,
                        scales_by_channel(*weights->input(1), channels),
                        add_float_bias(patch, root.input(2), channels)};
  return patch.replace(root, add_product(patch, product, root.is(op::Conv) ? &root : nullptr));
}

// QuantizeLinear to int8, which only DequantizeLinear reads  =>  the same in uint8, with the zero points 128 higher
Outcome use_unsigned_activations(const Node& root, Patch& patch) {
  if (root.output()->dtype() != DType::kI8 || root.input(0)->constant() != nullptr) return no_match();
  const Grid grid = grid_of(root);
  const auto dequantises_alike = [&](const Use& use) {
    return use.user->is(op::DequantizeLinear) && use.index == 0 && &use.user->graph() == &root.graph() &&
           grid_of(*use.user) == grid;
  };
  if (!std::ranges::all_of(root.output()->uses(), dequantises_alike)) return decline("the bytes themselves are read");
  Value* scale = patch.scalar(DType::kF32, grid.scale);
  Value* zero_point = patch.scalar(DType::kU8, static_cast<double>(grid.zero_point));
  Value* bytes = patch.add(op::QuantizeLinear, {root.input(0), scale, zero_point});
  for (const Use& use : root.output()->uses())
    patch.replace(*use.user, patch.add(op::DequantizeLinear, {bytes, scale, zero_point}));
  return {Outcome::kRewritten};
}

}  // namespace

Rules quantised_product_rules() {
  // One scale for all channels is repeated for each.
  constexpr bool kMayGrowFile = true;
  const Rules own{{"use-unsigned-activations",
                   "activations that are quantised to int8 become the same numbers in uint8",
                   {&op::QuantizeLinear},
                   use_unsigned_activations},
                  {"raise-dynamic-product",
                   "DynamicQuantizeLinear, an integer product and its scaling are one quantised product",
                   {&op::Mul},
                   raise_dynamic,
                   RuleKind::kSimplification,
                   kMayGrowFile},
                  {"raise-qdq-product",
                   "a product of two dequantised operands is a quantised product",
                   {&op::MatMul, &op::Gemm, &op::Conv},
                   raise_static,
                   RuleKind::kSimplification,
                   kMayGrowFile}};
  return concatenate({qoperator_rules(), own});
}

}  // namespace cleave
