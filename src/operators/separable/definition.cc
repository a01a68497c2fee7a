#include "ops/stored/definition.h"

#include <algorithm>

#include "operators/convolution/convolution.h"
#include "operators/resampling/resampling.h"
#include "operators/separable/separable.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "ops/window.h"

namespace cleave {
namespace {

namespace separable = abi::separable;

int64_t window_rank(const Node& node) { return std::ssize(node.get(attr::kKernelShape)); }

Dim depthwise_channels(const Node& node) {
  const Value& taps = *node.input(separable::kDepthwise.weights);
  if (!taps.has_rank(window_rank(node) + 1)) fail("the weights are {}, expected [taps..., channels]", taps.type());
  return taps.dim(-1);
}

void normalise_separable(const Node& /*node*/, Attributes& attributes) { normalise_window(attributes); }

Types infer_separable(const Node& node) {
  Shape shape = slide_window(node.attributes(), input_shape_of_rank(node, window_rank(node) + 2));
  const int64_t projected = node.get(separable::kProjected);
  shape.back() = projected > 0 ? Dim(projected) : depthwise_channels(node);
  Shape mean(shape.size(), 1);
  mean.front() = shape.front();
  mean.back() = shape.back();
  return {with_shape(node, shape)[0], with_shape(node, mean)[0]};
}

Dim separable_flops(const Node& node) {
  const Shape& shape = node.output()->shape();
  const Dim pixels = product(std::span(shape).first(shape.size() - 1));
  Dim per_channel = pixels * (product(node.get(attr::kKernelShape)) + node.get(separable::kProjected));
  if (node.input(separable::kExpansion.weights) != nullptr) per_channel = per_channel + product(node.input(0)->shape());
  return 2 * per_channel * depthwise_channels(node);
}

Expr add_stage(const OpDef& op, Expr x, const Node& node, const separable::Stage& keys, Attributes attributes,
               Value* residual = nullptr) {
  Values inputs{x, node.input(keys.weights), node.input(keys.bias), residual};
  if (!node.get_or(keys.program, {}).empty()) {
    const abi::Program steps = stored_program(node, keys.program, keys.parameters);
    // As an activation, a single step keeps the convolution's body channels-first.
    const bool is_activation =
        steps.size() == 1 && abi::is_closed(steps) && !abi::spec_of(steps[0].operation.function).activation.empty();
    attributes = attributes.with(is_activation ? activation_attributes(steps[0].operation) : program_attributes(steps));
    for (int64_t index = 0; index < abi::kMostOperands; ++index) {
      const abi::Port& port = abi::epilogue::kOperands[index];
      const auto reads = [&](const abi::Step& step) { return step.reads(abi::kFirstOperand + index); };
      if (std::ranges::any_of(steps, reads)) inputs = inputs_with(inputs, port, node.input(port));
    }
  }
  return {x.builder(), x.builder().add(op, inputs, attributes)};
}

Values decompose_separable(const Node& node, Builder& builder) {
  const auto pointwise = [&](int64_t channels) {
    return Attributes{{abi::kChannels, channels}, {attr::kKernelShape, Ints(window_rank(node), 1)}};
  };
  Expr x(builder, node.input(abi::kInput));
  if (node.input(separable::kExpansion.weights) != nullptr)
    x = add_stage(op::Convolution, x, node, separable::kExpansion, pointwise(depthwise_channels(node).value()));
  x = add_stage(op::DepthwiseConvolution, x, node, separable::kDepthwise, window_of(node.attributes()));
  if (const int64_t channels = node.get(separable::kProjected); channels > 0) {
    Value* residual = node.input(abi::epilogue::kResidual);
    x = add_stage(op::Convolution, x, node, separable::kProjection, pointwise(channels), residual);
  }
  if (node.output_count() == 1) return {x};
  return {x, emit(builder, op::Pool, {x}, {{attr::kMode, "average"}})};
}

const StoredOperators kSeparableRegistered{&op::SeparableConvolution};

}  // namespace

const OpDef op::SeparableConvolution = stored_operator<abi::kSeparableConvolution, infer_separable>(
    {.traits = kComputeBound | kSlidesWindow | kChannelsLast,
     .normalise = normalise_separable,
     .flops = separable_flops,
     .decompose = decompose_separable});

}  // namespace cleave
