#include "ops/stored/definition.h"
#include "operators/convolution/convolution.h"
#include "operators/unfold_depth/definition.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "ops/stored/int8.h"
#include "ops/stored/weights.h"
#include "ops/window.h"

namespace cleave {
namespace {

constexpr uint32_t kTraits = kComputeBound | kSlidesWindow | kChannelsLast | kHasEpilogue;

int64_t rank_of_images(const Node& node) { return std::ssize(node.get(attr::kKernelShape)) + 2; }

void normalise_convolution(const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); }

bool unfolds(const Node& node) { return node.has(abi::unfold_depth::kWindow); }

Shape shape_of_images(const Node& node) {
  if (!unfolds(node)) return input_shape_of_rank(node, rank_of_images(node));
  if (rank_of_images(node) != 5) fail("depth_window needs a window of three axes");
  return unfolded_shape(node);
}

Types infer_convolution(const Node& node) {
  Shape shape = shape_of_images(node);
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis)
    shape[axis] = shape[axis] * node.get(abi::convolution::kUpsample);
  shape.back() = node.get(abi::kChannels);
  return with_shape(node, slide_window(node.attributes(), shape));
}

Types infer_grouped(const Node& node) {
  const int64_t groups = node.get(abi::kGroups);
  const int64_t channels = node.get(abi::kChannels);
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

Dim convolution_flops(const Node& node) { return depthwise_flops(node) * shape_of_images(node).back(); }

Dim grouped_flops(const Node& node) { return depthwise_flops(node) * node.input(abi::kWeights.values)->dim(-2); }

Expr channels_first(Builder& builder, const Node& node, const abi::Port& port) {
  return {builder, add_channels_first(builder, node.input(port), rank_of_images(node))};
}

Expr channels_last(const Node& node, Expr image) { return transpose(image, to_channels_last(rank_of_images(node))); }

// It stays channels-first for as long as it can, so that a runtime can cancel the Transposes between two bodies and
// fuse what is left.
Values convolve_and_finish(const Node& node, Expr x, Expr weights, int64_t groups) {
  Builder& builder = x.builder();
  const Attributes settings = window_of(node.attributes()).with({{attr::kGroup, groups}});
  Expr sum = emit(builder, op::Conv, {x, weights, node.input(abi::epilogue::kBias)}, settings);
  if (node.input(abi::epilogue::kResidual) != nullptr)
    sum = sum + channels_first(builder, node, abi::epilogue::kResidual);
  if (has_program(node)) return {apply_program(node, channels_last(node, sum))};
  return {channels_last(node, apply_program(node, sum))};
}

// [panels, taps..., inputs, 16] to [outputs, inputs, taps...]
Expr unpacked_filters(Builder& builder, const Node& node, int64_t groups) {
  const Expr packed(builder, node.input(abi::kWeights.values));
  const int64_t rank = rank_of_images(node);
  Ints perm{0, rank, rank - 1};
  Ints shape{-1, packed->dim(-2).constant().value_or(0)};
  if (shape.back() == 0) fail("the weights are {}, expected a fixed number of input channels", packed->type());
  for (int64_t axis = 1; axis < rank - 1; ++axis) {
    perm.push_back(axis);
    shape.push_back(node.get(attr::kKernelShape)[axis - 1]);
  }
  const Expr by_output = transpose(packed, perm);
  const int64_t outputs = node.get(abi::kChannels) / groups;
  if (groups == 1) return without_padding(reshape(by_output, {shape}), 0, outputs);
  return reshape(without_padding(reshape(by_output, {groups, shape}), 1, outputs), {shape});
}

// Channels-first.
Expr input_after_prologue(Builder& builder, const Node& node) {
  Expr x = unfolds(node) ? unfolded_input(builder, node) : Expr(builder, node.input(abi::kInput));
  if (Value* scale = node.input(abi::convolution::kChannelScale)) {
    x = apply_operation(activation_of(node, abi::convolution::kInputActivation),
                        plus_input(x * scale, node, abi::convolution::kChannelShift));
  }
  x = transpose(x, to_channels_first(rank_of_images(node)));
  if (node.input(abi::convolution::kNorm.gain) != nullptr) x = normalise_groups(x, node, abi::convolution::kNorm);
  const int64_t factor = node.get(abi::convolution::kUpsample);
  return factor != 1 ? repeat_pixels(x, Ints(rank_of_images(node) - 2, factor)) : x;
}

Values decompose_convolution(const Node& node, Builder& builder) {
  const Expr x = input_after_prologue(builder, node);
  return convolve_and_finish(node, x, unpacked_filters(builder, node, 1), 1);
}

Values decompose_convolution_int16(const Node& node, Builder& builder) {
  return {builder.add(op::Convolution, with_float_weights(builder, node, {abi::int16::kWeights}), node.attributes())};
}

// Each patch has a scale of its own, so this is a product for each tap and no Conv.
Values decompose_convolution_int8(const Node& node, Builder& builder) {
  Expr x(builder, node.input(abi::kInput));
  if (has_prologue(node)) x = channels_last(node, input_after_prologue(builder, node));
  return {convolve_in_bytes(node, x)};
}

Values decompose_grouped(const Node& node, Builder& builder) {
  const int64_t groups = node.get(abi::kGroups);
  const Expr x = channels_first(builder, node, abi::kInput);
  return convolve_and_finish(node, x, unpacked_filters(builder, node, groups), groups);
}

Values decompose_depthwise(const Node& node, Builder& builder) {
  const int64_t rank = rank_of_images(node);
  const Expr by_tap(builder, node.input(abi::kWeights.values));
  const auto channels = by_tap->dim(-1).constant();
  if (!channels) fail("the weights are {}, expected a fixed number of channels", by_tap->type());
  Ints perm = iota(-1, rank - 2);
  perm.front() = rank - 2;
  const Expr weights = unsqueeze(transpose(by_tap, perm), {1});
  return convolve_and_finish(node, channels_first(builder, node, abi::kInput), weights, *channels);
}

const StoredOperators kRegistered{&op::Convolution, &op::ConvolutionInt16, &op::ConvolutionInt8,
                                  &op::GroupedConvolution, &op::DepthwiseConvolution};

}  // namespace

bool has_prologue(const Node& convolution) {
  return convolution.input(abi::convolution::kNorm.gain) != nullptr ||
         convolution.input(abi::convolution::kChannelScale) != nullptr ||
         convolution.get(abi::convolution::kUpsample) != 1 || unfolds(convolution);
}

const OpDef op::Convolution =
    stored_operator<abi::kConvolution, infer_convolution>({.traits = kTraits,
                                                           .normalise = normalise_convolution,
                                                           .flops = convolution_flops,
                                                           .decompose = decompose_convolution});

const OpDef op::ConvolutionInt16 =
    stored_operator<abi::kConvolutionInt16, infer_convolution>({.traits = kTraits,
                                                                .normalise = normalise_convolution,
                                                                .flops = convolution_flops,
                                                                .decompose = decompose_convolution_int16});

const OpDef op::ConvolutionInt8 =
    stored_operator<abi::kConvolutionInt8, infer_convolution>({.traits = kTraits,
                                                               .normalise = normalise_convolution,
                                                               .flops = convolution_flops,
                                                               .decompose = decompose_convolution_int8});

const OpDef op::GroupedConvolution = stored_operator<abi::kGroupedConvolution, infer_grouped>(
    {.traits = kTraits, .normalise = normalise_convolution, .flops = grouped_flops, .decompose = decompose_grouped});

const OpDef op::DepthwiseConvolution =
    stored_operator<abi::kDepthwiseConvolution, infer_depthwise>({.traits = kTraits,
                                                                  .normalise = normalise_convolution,
                                                                  .flops = depthwise_flops,
                                                                  .decompose = decompose_depthwise});

}  // namespace cleave
