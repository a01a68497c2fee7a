// The `ai.cleave` products. Their bodies unpack any packed weights, which a runtime folds when it loads.
#include "ops/cpu_attributes.h"
#include "ops/cpu_ops.h"
#include "ops/cpu_parts.h"
#include "ops/inference.h"
#include "ops/window.h"

namespace cleave {
namespace {

int64_t rank_of_images(const Node& node) { return std::ssize(node.get(attr::kKernelShape)) + 2; }

// Drops the zeros that fill the last panel.
Value* without_padding(Builder& builder, Value* weights, int64_t axis, int64_t channels) {
  if (channels % kPanelWidth == 0) return weights;
  return builder.add(op::Slice, {weights, builder.ints({0}), builder.ints({channels}), builder.ints({axis})});
}

Value* add_if_present(Builder& builder, Value* sum, Value* operand) {
  return operand != nullptr ? builder.add(op::Add, {sum, operand}) : sum;
}

Types infer_linear(const Node& node) {
  std::optional<Shape> shape = node.input(0)->type().shape;
  if (shape && shape->empty()) fail("the input is a scalar");
  if (shape) shape->back() = node.get(attr::kChannels);
  return with_shape(node, shape);
}

Dim linear_flops(const Node& node) {
  const int64_t products = node.input(slot::kGateWeights) != nullptr ? 2 : 1;
  return 2 * products * product(node.output()->shape()) * node.input(0)->dim(-1);
}

Values decompose_linear(const Node& node, Builder& builder) {
  const auto project = [&](size_t weights, size_t bias) {
    Value* by_row = builder.add(op::Transpose, {node.input(weights)}, {{attr::kPerm, Ints{1, 0, 2}}});
    Value* matrix = without_padding(builder, builder.add(op::Flatten, {by_row}), 1, node.get(attr::kChannels));
    return add_if_present(builder, builder.add(op::MatMul, {node.input(0), matrix}), node.input(bias));
  };
  Value* value = project(slot::kWeights, slot::kBias);
  Value* residual = node.input(slot::kResidual);
  if (node.input(slot::kGateWeights) == nullptr) {
    return {add_activation(builder, node.attributes(), "", add_if_present(builder, value, residual))};
  }
  Value* gate = add_activation(builder, node.attributes(), "", project(slot::kGateWeights, slot::kGateBias));
  return {add_if_present(builder, builder.add(op::Mul, {value, gate}), residual)};
}

void normalise_convolution(const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); }

Types infer_convolution(const Node& node) {
  Shape shape = input_shape_of_rank(node, rank_of_images(node));
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis) shape[axis] = shape[axis] * node.get(attr::kUpsample);
  shape.back() = node.get(attr::kChannels);
  return with_shape(node, slide_window(node.attributes(), shape));
}

Types infer_grouped(const Node& node) {
  const int64_t groups = node.get(attr::kGroups);
  const int64_t channels = node.get(attr::kChannels);
  if (groups < 1 || channels % groups != 0) fail("{} channels do not make {} groups", channels, groups);
  Shape shape = input_shape_of_rank(node, rank_of_images(node));
  shape.back() = channels;
  return with_shape(node, slide_window(node.attributes(), shape));
}

Types infer_depthwise(const Node& node) {
  return with_shape(node, slide_window(node.attributes(), input_shape_of_rank(node, rank_of_images(node))));
}

Dim depthwise_flops(const Node& node) {
  return 2 * product(node.output()->shape()) * product(node.get(attr::kKernelShape));
}

Dim convolution_flops(const Node& node) { return depthwise_flops(node) * node.input(0)->dim(-1); }

Dim grouped_flops(const Node& node) { return depthwise_flops(node) * node.input(slot::kWeights)->dim(-2); }

// All of it is channels-first, so that a runtime can cancel the Transposes between two bodies and fuse what is left.
Values convolve_and_finish(const Node& node, Builder& builder, Value* x, Value* weights, int64_t groups) {
  const int64_t rank = rank_of_images(node);
  const Attributes settings = window_of(node.attributes()).with({{attr::kGroup, groups}});
  Value* sum = builder.add(op::Conv, {x, weights, node.input(slot::kBias)}, settings);
  if (Value* residual = node.input(slot::kResidual)) {
    sum = builder.add(op::Add, {sum, add_channels_first(builder, residual, rank)});
  }
  return {add_channels_last(builder, add_activation(builder, node.attributes(), "", sum), rank)};
}

// [panels, taps..., inputs, 16] to [outputs, inputs, taps...]
Value* unpack_convolution(const Node& node, Builder& builder, int64_t groups) {
  Value* packed = node.input(slot::kWeights);
  const int64_t rank = rank_of_images(node);
  Ints perm{0, rank, rank - 1};
  Ints shape{-1, packed->dim(-2).constant().value_or(0)};
  if (shape.back() == 0) fail("the weights are {}, expected a fixed number of input channels", packed->type());
  for (int64_t axis = 1; axis < rank - 1; ++axis) {
    perm.push_back(axis);
    shape.push_back(node.get(attr::kKernelShape)[axis - 1]);
  }
  Value* by_output = builder.add(op::Transpose, {packed}, {{attr::kPerm, perm}});
  const auto reshape = [&](Value* x, const Ints& to) { return builder.add(op::Reshape, {x, builder.ints(to)}); };
  const int64_t outputs = node.get(attr::kChannels) / groups;
  if (groups == 1) return without_padding(builder, reshape(by_output, shape), 0, outputs);
  Ints by_group = shape;
  by_group.insert(by_group.begin(), groups);
  return reshape(without_padding(builder, reshape(by_output, by_group), 1, outputs), shape);
}

Values decompose_convolution(const Node& node, Builder& builder) {
  const int64_t rank = rank_of_images(node);
  Value* x = add_channels_first(builder, node.input(0), rank);
  if (node.input(slot::kNormGain) != nullptr) x = add_group_norm(builder, node, slot::kNormGain, "norm_", x);
  const int64_t factor = node.get(attr::kUpsample);
  if (factor != 1) x = add_nearest_upsampling(builder, x, Ints(rank - 2, factor));
  return convolve_and_finish(node, builder, x, unpack_convolution(node, builder, 1), 1);
}

Values decompose_grouped(const Node& node, Builder& builder) {
  const int64_t groups = node.get(attr::kGroups);
  Value* x = add_channels_first(builder, node.input(0), rank_of_images(node));
  return convolve_and_finish(node, builder, x, unpack_convolution(node, builder, groups), groups);
}

Values decompose_depthwise(const Node& node, Builder& builder) {
  const int64_t rank = rank_of_images(node);
  Value* by_tap = node.input(slot::kWeights);
  const auto channels = by_tap->dim(-1).constant();
  if (!channels) fail("the weights are {}, expected a fixed number of channels", by_tap->type());
  Ints perm = iota(-1, rank - 2);
  perm.front() = rank - 2;
  Value* weights =
      builder.add(op::Unsqueeze, {builder.add(op::Transpose, {by_tap}, {{attr::kPerm, perm}}), builder.ints({1})});
  return convolve_and_finish(node, builder, add_channels_first(builder, node.input(0), rank), weights, *channels);
}

// [panels, ..., depth / 2, 16, 2] of int16 to [panels, ..., depth, 16] of float32
Value* widen(const Node& node, Builder& builder, size_t weights_slot, size_t scales_slot) {
  Value* pairs = node.input(weights_slot);
  Value* scales = node.input(scales_slot);
  if (pairs == nullptr) return nullptr;
  if (scales == nullptr || pairs->rank() < 4) fail("16-bit weights need scales, and at least four axes");
  Ints shape;
  for (const Dim size : std::span(pairs->shape()).first(pairs->rank() - 1)) {
    if (!size.is_constant()) fail("the weights are {}, expected fixed sizes", pairs->type());
    shape.push_back(size.value());
  }
  shape[shape.size() - 2] *= 2;
  Ints perm = iota(0, pairs->rank());
  std::swap(perm[perm.size() - 2], perm.back());
  Value* rows =
      builder.add(op::Reshape, {builder.add(op::Transpose, {pairs}, {{attr::kPerm, perm}}), builder.ints(shape)});
  Value* by_column = builder.add(op::Unsqueeze, {scales, builder.ints(iota(1, std::ssize(shape) - 1))});
  return builder.add(op::Mul, {builder.add(op::Cast, {rows}, {{attr::kTo, DType::kF32}}), by_column});
}

Values decompose_linear_int16(const Node& node, Builder& builder) {
  const Values inputs{node.input(slot::kInput),
                      widen(node, builder, slot::kWeights, slot::kScales),
                      node.input(slot::kBias),
                      node.input(slot::kResidual),
                      widen(node, builder, slot::kGateWeights, slot::kGateScales),
                      node.input(slot::kGateBias)};
  return {builder.add(op::Linear, inputs, node.attributes())};
}

Values decompose_convolution_int16(const Node& node, Builder& builder) {
  Values inputs = node.inputs();
  inputs[slot::kWeights] = widen(node, builder, slot::kWeights, slot::kScales);
  inputs.resize(slot::kScales);
  return {builder.add(op::Convolution, inputs, node.attributes())};
}

Shape transposed_shape(const Node& node, size_t input) {
  const Ints& perm = node.get(input == 0 ? attr::kLeftPerm : attr::kRightPerm);
  if (perm.size() < 2 || !is_permutation(perm)) fail("{} is no permutation of two or more axes", to_string(perm));
  if (node.input(input)->rank() != std::ssize(perm))
    fail("{} does not have {} axes", node.input(input)->type(), perm.size());
  return pick(node.input(input)->shape(), perm);
}

Types infer_transposed_matmul(const Node& node) {
  if (!node.input(0)->has_shape() || !node.input(1)->has_shape()) return with_shape(node, std::nullopt);
  Shape shape = transposed_shape(node, 0);
  const Shape right = transposed_shape(node, 1);
  const Ints& perm = node.get(attr::kOutputPerm);
  if (right.size() != shape.size() || perm.size() != shape.size() || !is_permutation(perm))
    fail("the permutations do not fit");
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) shape[axis] = broadcast(shape[axis], right[axis]);
  shape.back() = right.back();
  return with_shape(node, pick(shape, perm));
}

Dim transposed_matmul_flops(const Node& node) {
  return 2 * product(node.output()->shape()) * transposed_shape(node, 0).back();
}

Values decompose_transposed_matmul(const Node& node, Builder& builder) {
  const auto transpose = [&](Value* x, Attr<Ints> perm) {
    return builder.add(op::Transpose, {x}, {{attr::kPerm, node.get(perm)}});
  };
  const Values operands{transpose(node.input(0), attr::kLeftPerm), transpose(node.input(1), attr::kRightPerm)};
  return {transpose(builder.add(op::MatMul, operands), attr::kOutputPerm)};
}

AttributeSchema filter_attributes() {
  return activation_attributes().with(window_attributes()).with({required(attr::kKernelShape)});
}

AttributeSchema convolution_attributes() {
  return filter_attributes().with({required(attr::kChannels),
                                   {attr::kUpsample, 1},
                                   optional(attr::kTiles),
                                   optional(attr::kNormGroups),
                                   optional(attr::kNormEpsilon),
                                   optional(attr::kNormActivation),
                                   optional(attr::kNormActivationAlpha),
                                   optional(attr::kNormActivationBeta)});
}

}  // namespace

const OpDef op::TransposedMatMul{.name = "TransposedMatMul",
                                 .domain = kCleaveDomain,
                                 .min_inputs = 2,
                                 .max_inputs = 2,
                                 .traits = kComputeBound,
                                 .attributes = {required(attr::kLeftPerm), required(attr::kRightPerm),
                                                required(attr::kOutputPerm), optional(attr::kTiles)},
                                 .infer = infer_transposed_matmul,
                                 .flops = transposed_matmul_flops,
                                 .decompose = decompose_transposed_matmul};

const OpDef op::Linear{.name = "Linear",
                       .domain = kCleaveDomain,
                       .min_inputs = 2,
                       .max_inputs = 6,
                       .traits = kComputeBound,
                       .attributes = activation_attributes().with({required(attr::kChannels), optional(attr::kTiles)}),
                       .infer = infer_linear,
                       .flops = linear_flops,
                       .decompose = decompose_linear};

const OpDef op::LinearInt16{
    .name = "LinearInt16",
    .domain = kCleaveDomain,
    .min_inputs = 2,
    .max_inputs = 10,
    .traits = kComputeBound,
    .attributes = activation_attributes().with({required(attr::kChannels), optional(attr::kTiles)}),
    .infer = infer_linear,
    .flops = linear_flops,
    .decompose = decompose_linear_int16};

const OpDef op::Convolution{.name = "Convolution",
                            .domain = kCleaveDomain,
                            .min_inputs = 2,
                            .max_inputs = 7,
                            .traits = kComputeBound | kSlidesWindow,
                            .attributes = convolution_attributes(),
                            .normalise = normalise_convolution,
                            .infer = infer_convolution,
                            .flops = convolution_flops,
                            .decompose = decompose_convolution};

const OpDef op::ConvolutionInt16{.name = "ConvolutionInt16",
                                 .domain = kCleaveDomain,
                                 .min_inputs = 2,
                                 .max_inputs = 9,
                                 .traits = kComputeBound | kSlidesWindow,
                                 .attributes = convolution_attributes(),
                                 .normalise = normalise_convolution,
                                 .infer = infer_convolution,
                                 .flops = convolution_flops,
                                 .decompose = decompose_convolution_int16};

const OpDef op::GroupedConvolution{
    .name = "GroupedConvolution",
    .domain = kCleaveDomain,
    .min_inputs = 2,
    .max_inputs = 4,
    .traits = kComputeBound | kSlidesWindow,
    .attributes = filter_attributes().with({required(attr::kChannels), required(attr::kGroups)}),
    .normalise = normalise_convolution,
    .infer = infer_grouped,
    .flops = grouped_flops,
    .decompose = decompose_grouped};

const OpDef op::DepthwiseConvolution{.name = "DepthwiseConvolution",
                                     .domain = kCleaveDomain,
                                     .min_inputs = 2,
                                     .max_inputs = 4,
                                     .traits = kComputeBound | kSlidesWindow,
                                     .attributes = filter_attributes().with({optional(attr::kChannels)}),
                                     .normalise = normalise_convolution,
                                     .infer = infer_depthwise,
                                     .flops = depthwise_flops,
                                     .decompose = decompose_depthwise};

}  // namespace cleave
