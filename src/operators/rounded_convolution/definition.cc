#include "ops/stored/definition.h"
#include "operators/convolution/convolution.h"
#include "operators/rounded_convolution/rounded_convolution.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "ops/stored/int8.h"
#include "ops/stored/weights.h"
#include "ops/window.h"

namespace cleave {
namespace {

namespace stored = abi::rounded;

void normalise(const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); }

Shape output_shape(const Node& node) {
  Shape shape = input_shape_of_rank(node, std::ssize(node.get(attr::kKernelShape)) + 2);
  shape.back() = node.get(abi::kChannels);
  return slide_window(node.attributes(), shape);
}

Types infer_floats(const Node& node) { return with_shape(node, output_shape(node)); }

Types infer_bytes(const Node& node) {
  const Shape shape = output_shape(node);
  Shape by_pixel = shape;
  by_pixel.back() = 1;
  return {{.shape = shape}, {.shape = by_pixel}, {.shape = shape}};
}

Dim flops(const Node& node) { return op::Convolution.flops(node); }

// The padding is a pixel of zeros, rounded like the others.
RoundedPixels padded_input(const Node& node, Builder& builder) {
  const Expr integers = Expr(builder, node.input(stored::kInputBytes)).to(DType::kF32) - stored::kZeroPoint;
  const Expr scales = needed_input(builder, node, stored::kInputScales);
  if (all_equal_to(node.get(attr::kPads), 0)) return {integers, scales};
  const Expr centre = needed_input(builder, node, abi::int8::kCentre);
  const RoundedPixels zeros = round_pixels(unsqueeze(-centre, {0}), needed_input(builder, node, abi::int8::kSmoothing),
                                           node.get(abi::int8::kRotation));
  const Expr ones = apply(op::Expand, scalar(builder, DType::kF32, 1), apply(op::Shape, scales));
  const Expr is_padding = 1.0 - with_padding(node, ones);
  return {with_padding(node, integers) + is_padding * zeros.integers,
          with_padding(node, scales) + is_padding * zeros.scales};
}

Expr convolve_bytes(const Node& node, Builder& builder) {
  const QuantisedRows patches =
      rescale_patches(padded_input(node, builder), [&](Expr padded) { return pixels_under_taps(node, padded); });
  return apply_epilogue(node, multiply_quantised(node, patches, abi::int8::kWeights));
}

Values with_rounding(const Node& node, Expr floats) {
  Builder& builder = floats.builder();
  const auto [integers, scales] =
      round_pixels(floats - needed_input(builder, node, stored::kOutputCentre),
                   needed_input(builder, node, stored::kOutputSmoothing), node.get(stored::kOutputRotation));
  return {(integers + stored::kZeroPoint).to(DType::kU8), scales, floats};
}

Values decompose_to_bytes(const Node& node, Builder& builder) {
  return with_rounding(node, convolve_in_bytes(node, {builder, node.input(abi::kInput)}));
}

Values decompose_from_bytes(const Node& node, Builder& builder) { return {convolve_bytes(node, builder)}; }

Values decompose_between_bytes(const Node& node, Builder& builder) {
  return with_rounding(node, convolve_bytes(node, builder));
}

const StoredOperators kRegistered{&op::ConvolutionToBytes, &op::ConvolutionFromBytes, &op::ConvolutionBetweenBytes};

}  // namespace

bool writes_rounded_pixels(const Node& node) {
  return node.is(op::ConvolutionToBytes) || node.is(op::ConvolutionBetweenBytes);
}

const OpDef op::ConvolutionToBytes = stored_operator<abi::kConvolutionToBytes, infer_bytes>(
    {.traits = kComputeBound, .normalise = normalise, .flops = flops, .decompose = decompose_to_bytes});

const OpDef op::ConvolutionFromBytes =
    stored_operator<abi::kConvolutionFromBytes, infer_floats>({.traits = kComputeBound | kHasEpilogue,
                                                               .normalise = normalise,
                                                               .flops = flops,
                                                               .decompose = decompose_from_bytes});

const OpDef op::ConvolutionBetweenBytes = stored_operator<abi::kConvolutionBetweenBytes, infer_bytes>(
    {.traits = kComputeBound, .normalise = normalise, .flops = flops, .decompose = decompose_between_bytes});

}  // namespace cleave
