// A Conv with constant weights starts a channels-last region.
#include "operators/convolution/rules.h"
#include "operators/convolution/convolution.h"
#include "operators/unfold_depth/unfold_depth.h"
#include "ops/expr/tensors.h"
#include "ops/stored/images.h"
#include "ops/window.h"
#include "targets/cpu/packing.h"
#include "targets/cpu/regions.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// All but the depthwise kernel slide along two axes, and take a third before them as part of the batch.
bool slides_in_depth(const Attributes& window) {
  const Ints& kernel = window.get(attr::kKernelShape);
  const Ints& pads = window.get(attr::kPads);
  return kernel.size() == 3 && (kernel[0] != 1 || window.get(attr::kStrides)[0] != 1 || pads[0] != 0 || pads[3] != 0);
}

bool has_one_channel_in_each_group(const ConvolutionSpec& spec) {
  return spec.groups > 1 && spec.groups == spec.filters.shape()[0] && spec.filters.shape()[1] == 1;
}

bool has_few_outputs_in_a_group(const ConvolutionSpec& spec) {
  return spec.groups > 1 && spec.filters.shape()[0] / spec.groups < kFewestOutputsInAGroup &&
         !has_one_channel_in_each_group(spec);
}

Value* add_one_convolution(Builder& builder, const ConvolutionSpec& spec) {
  const auto add = [&](const OpDef& op, const Tensor& weights, const Attributes& settings) {
    NodeSpec node(op, {spec.image, builder.constant(weights), spec.bias}, spec.window.with(settings));
    node.declared = spec.declared;
    return builder.add_node(std::move(node)).output();
  };
  const int64_t channels = spec.filters.shape()[0];
  if (spec.groups == 1) return add(op::Convolution, packed_filters(spec.filters), {{abi::kChannels, channels}});
  if (!has_one_channel_in_each_group(spec)) {
    return add(op::GroupedConvolution, packed_filters(spec.filters, spec.groups),
               {{abi::kChannels, channels}, {abi::kGroups, spec.groups}});
  }
  Ints shape = spec.window.get(attr::kKernelShape);
  const Tensor by_tap = transposed(spec.filters.reshaped({channels, product(shape)}), {1, 0});
  shape.push_back(channels);
  return add(op::DepthwiseConvolution, without_denormals(by_tap.reshaped(shape)), {});
}

Ints depth_window_of(const Attributes& window) {
  const Ints& pads = window.get(attr::kPads);
  return {window.get(attr::kKernelShape)[0], window.get(attr::kStrides)[0], window.get(attr::kDilations)[0], pads[0],
          pads[3]};
}

// What is left of a window of three axes, within each plane.
Attributes planar_window_of(const Attributes& window) {
  Attributes planar;
  for (const Attr<Ints> key : {attr::kKernelShape, attr::kStrides, attr::kDilations})
    planar.set({key, Ints{1, window.get(key)[1], window.get(key)[2]}});
  const Ints& pads = window.get(attr::kPads);
  return planar.with({{attr::kPads, Ints{0, pads[1], pads[2], 0, pads[4], pads[5]}}});
}

// On a video of one frame, or an image smaller than the dilation, the outer taps along an axis read only padding.
void drop_taps_in_padding(ConvolutionSpec& spec, int64_t axis) {
  const Dim size = spec.image->has_shape() ? spec.image->dim(axis + 1) : Dim::unknown();
  Ints kernel = spec.window.get(attr::kKernelShape);
  Ints pads = spec.window.get(attr::kPads);
  int64_t& before = pads[axis];
  int64_t& after = pads[kernel.size() + axis];
  if (!size.is_constant() || size == 0 || before + after == 0) return;
  const int64_t dilation = spec.window.get(attr::kDilations)[axis];
  const int64_t outputs = window_output_size(spec.window, axis, size).constant().value_or(0);
  const int64_t last_start = (outputs - 1) * spec.window.get(attr::kStrides)[axis];
  int64_t first = 0;
  int64_t end = kernel[axis];
  for (; first + 1 < end && before >= dilation && last_start < before; ++first) before -= dilation;
  for (; first + 1 < end && after >= dilation && (end - 1 - first) * dilation - before >= size.value(); --end)
    after -= dilation;
  // Zero times an infinite weight is not zero.
  if (outputs < 1 || end - first == kernel[axis] || !is_finite(spec.filters)) return;
  kernel[axis] = end - first;
  spec.filters = sliced(spec.filters, axis + 2, first, end);
  spec.window = spec.window.with({{attr::kKernelShape, kernel}, {attr::kPads, pads}});
}

// Winograd's method and the narrower formats are for dense convolutions, and gain more than the copies cost.
bool has_wide_groups(const ConvolutionSpec& spec) {
  constexpr int64_t kFewestChannels = 48;
  constexpr int64_t kMostGroups = 32;
  const Ints& shape = spec.filters.shape();
  return spec.groups > 1 && spec.groups <= kMostGroups &&
         std::min(shape[0] / spec.groups, shape[1]) >= kFewestChannels && shape.size() > 3 && shape.end()[-2] == 3 &&
         shape.back() == 3 && all_equal_to(spec.window.get(attr::kStrides), 1);
}

Value* add_each_group(Builder& builder, const ConvolutionSpec& spec) {
  const int64_t outputs = spec.filters.shape()[0] / spec.groups;
  const int64_t axis = spec.filters.rank() - 1;
  const Exprs images = split(Expr(builder, spec.image), axis, {Ints(spec.groups, spec.filters.shape()[1])});
  Exprs results;
  for (int64_t group = 0; group < spec.groups; ++group) {
    const int64_t first = group * outputs;
    Value* bias = nullptr;
    if (spec.bias != nullptr) bias = slice(Expr(builder, spec.bias), 0, first, first + outputs);
    results.emplace_back(builder, add_convolution(builder, {.image = images[group],
                                                            .filters = sliced(spec.filters, 0, first, first + outputs),
                                                            .bias = bias,
                                                            .window = spec.window}));
  }
  return concat(results, axis);
}

// Each output gets a copy of an input of its group, which a depthwise convolution then reads. A group's further inputs
// are such convolutions too, and the sums become their residuals.
Value* add_each_input_of_a_group(Builder& builder, const ConvolutionSpec& spec) {
  const int64_t outputs = spec.filters.shape()[0];
  const int64_t inputs_of_a_group = spec.filters.shape()[1];
  const int64_t outputs_of_a_group = outputs / spec.groups;
  Value* sum = nullptr;
  for (int64_t input = 0; input < inputs_of_a_group; ++input) {
    Ints channels(outputs);
    for (int64_t output = 0; output < outputs; ++output)
      channels[output] = output / outputs_of_a_group * inputs_of_a_group + input;
    Value* term =
        add_one_convolution(builder, {.image = gather(Expr(builder, spec.image), spec.filters.rank() - 1, channels),
                                      .filters = sliced(spec.filters, 1, input, input + 1),
                                      .bias = input == 0 ? spec.bias : nullptr,
                                      .groups = outputs,
                                      .window = spec.window,
                                      .declared = spec.declared});
    sum = input == 0 ? term : builder.add(op::Add, {term, sum});
  }
  return sum;
}

// The part of a volume's convolution that some neighbouring taps along the depth give.
Value* add_taps(Builder& builder, ConvolutionSpec spec, const Ints& taps) {
  const Tensor by_tap = transposed(sliced(spec.filters, 2, taps.front(), taps.back() + 1), {0, 2, 1, 3, 4});
  const Ints& shape = by_tap.shape();
  spec.filters = by_tap.reshaped({shape[0], shape[1] * shape[2], 1, shape[3], shape[4]});
  spec.image =
      builder.add(op::UnfoldDepth, {spec.image},
                  {{abi::unfold_depth::kWindow, depth_window_of(spec.window)}, {abi::unfold_depth::kTaps, taps}});
  spec.window = planar_window_of(spec.window);
  return add_one_convolution(builder, spec);
}

// Conv(x, constant)  =>  Transpose(Convolution(Transpose(x), packed)), or the same with a grouped or depthwise one
Outcome lower_conv(const Node& root, Patch& patch) {
  const Tensor* filters = root.input(1)->constant();
  if (filters == nullptr) return decline("the weights are not constant");
  if (filters->dtype() != DType::kF32) return decline("there is no kernel for {}", filters->dtype());
  if (filters->count() == 0) return decline("the weights are empty");
  if (filters->rank() > 5) return decline("the window slides along more than three axes");
  if (!has_kernel_for_groups(root))
    return decline("its groups have fewer than {} outputs, and more than {} inputs", kFewestOutputsInAGroup,
                   kMostInputsTakenInTurn);
  Value* result = add_convolution(patch, {.image = region_input(patch, root),
                                          .filters = *filters,
                                          .bias = root.input(2),
                                          .groups = root.get(attr::kGroup),
                                          .window = explicit_window(root),
                                          .declared = {region_result_type(root)}});
  return patch.replace(root, add_channels_first(patch, result, root.output()->rank()));
}

}  // namespace

Value* add_convolution(Builder& builder, ConvolutionSpec spec) {
  for (int64_t axis = 0; axis < spec.filters.rank() - 2; ++axis) drop_taps_in_padding(spec, axis);
  if (has_wide_groups(spec)) return add_each_group(builder, spec);
  if (has_few_outputs_in_a_group(spec)) return add_each_input_of_a_group(builder, spec);
  if (!slides_in_depth(spec.window) || has_one_channel_in_each_group(spec)) return add_one_convolution(builder, spec);
  const Ints taps = iota(0, spec.filters.shape()[2]);
  if (spec.groups == 1) return add_taps(builder, spec, taps);
  // A group's channels would lie apart, so each tap is a convolution of its own. The sums become their residuals.
  ConvolutionSpec without_bias = spec;
  without_bias.bias = nullptr;
  Value* sum = add_taps(builder, spec, {taps.front()});
  for (const int64_t tap : std::span(taps).subspan(1))
    sum = builder.add(op::Add, {add_taps(builder, without_bias, {tap}), sum});
  return sum;
}

Rules convolution_kernel_rules() {
  return {{"lower-conv",
           "a Conv runs channels-last on packed weights",
           {&op::Conv},
           lower_conv,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave
