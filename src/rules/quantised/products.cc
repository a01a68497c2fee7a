// The three spellings of a product of bytes.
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

// The window of a Conv, a ConvInteger or a QLinearConv, without the attributes that a QuantisedConv lacks.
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

// The inputs that the products of the QOperator form start with.
enum OperatorInput : uint8_t { kBytes, kByteScale, kByteZero, kMatrix, kMatrixScales, kMatrixZeros };

// `axis` is that of the weights' output channels, and `bias` null or int32 in steps of the sums.
Product product_of_operator(Patch& patch, const Node& node, int64_t axis, const Value* bias, float factor = 1) {
  const Tensor integers = signed_weights(*node.input(kMatrix), node.input(kMatrixZeros), axis);
  Tensor scales = scales_by_channel(*node.input(kMatrixScales), integers.shape()[axis]);
  if (factor != 1) scales = multiplied(scales, Tensor::scalar(DType::kF32, factor));
  Value* data = add_dequantised_operand(patch, node, kBytes);
  const Grid grid = grid_of(*data->producer());
  if (bias == nullptr) return {data, static_quantiser(grid), integers, scales};

  const Tensor* sums = bias->constant();
  if (sums == nullptr || sums->rank() == 0 || sums->count() != scales.count() || sums->shape().back() != scales.count())
    throw_decline("the bias is not a constant with an entry for each channel");
  const Tensor steps = multiplied(scales, Tensor::scalar(DType::kF32, grid.scale));
  const Tensor floats = multiplied(steps, converted(sums->reshaped(scales.shape()), DType::kF64));
  return {data, static_quantiser(grid), integers, scales, patch.constant(floats)};
}

bool has_weights(const Node& node) { return node.input(kMatrix) != nullptr && node.input(kMatrixScales) != nullptr; }

// QLinearMatMul(q, ..., w, ...)  =>  QuantizeLinear(QuantisedMatMul<static>(DequantizeLinear(q), w, scales)), and the
// same for QLinearConv
Outcome raise_operator(const Node& root, Patch& patch) {
  constexpr size_t kOutputScale = 6;
  constexpr size_t kBias = 8;
  if (!has_weights(root)) return no_match();
  const bool is_conv = root.op().name == "QLinearConv";
  const Product product =
      product_of_operator(patch, root, channel_axis(*root.input(kMatrix), is_conv), root.input(kBias));
  Value* floats = add_product(patch, product, is_conv ? &root : nullptr);
  return patch.replace(root, add_quantised_result(patch, floats, root, kOutputScale, root.output()->dtype()));
}

// The same for QGemm, whose result stays in floats unless it has a scale
Outcome raise_gemm(const Node& root, Patch& patch) {
  constexpr size_t kBias = 6;
  constexpr size_t kOutputScale = 7;
  if (!has_weights(root)) return no_match();
  if (root.get_or(attr::kTransA, false)) return decline("it transposes its input");
  const bool is_transposed = root.get_or(attr::kTransB, false);
  const int64_t axis = channel_axis(*root.input(kMatrix), /*is_conv=*/false) - (is_transposed ? 1 : 0);
  Product product = product_of_operator(patch, root, axis, root.input(kBias), root.get_or(attr::kAlpha, 1));
  if (is_transposed) product.weights = transposed(product.weights, {1, 0});
  Value* floats = add_product(patch, product, nullptr);
  if (root.input(kOutputScale) == nullptr) return patch.replace(root, floats);
  return patch.replace(root, add_quantised_result(patch, floats, root, kOutputScale, root.output()->dtype()));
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
  return {{"use-unsigned-activations",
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
           kMayGrowFile},
          {"raise-qlinear-product",
           "QLinearMatMul and QLinearConv are quantised products",
           {&standard_op("QLinearMatMul"), &standard_op("QLinearConv")},
           raise_operator,
           RuleKind::kSimplification,
           kMayGrowFile},
          {"raise-qgemm",
           "ONNX Runtime's QGemm is a quantised product",
           {&opaque_op("com.microsoft", "QGemm")},
           raise_gemm,
           RuleKind::kSimplification,
           kMayGrowFile},
          qlinear_operator_rule()};
}

}  // namespace cleave
