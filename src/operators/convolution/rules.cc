// A Conv with constant weights starts a channels-last region.
#include "operators/convolution/convolution.h"
#include "targets/cpu/packing.h"
#include "targets/cpu/regions.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// The kernels slide along two axes, and take a third before them as part of the batch.
bool slides_along_two_axes_at_most(const Attributes& window) {
  const Ints& kernel = window.get(attr::kKernelShape);
  const Ints& pads = window.get(attr::kPads);
  if (kernel.size() != 3) return kernel.size() < 3;
  return kernel[0] == 1 && window.get(attr::kStrides)[0] == 1 && pads[0] == 0 && pads[3] == 0;
}

// Conv(x, constant)  =>  Transpose(Convolution(Transpose(x), packed)), or the same with a grouped or depthwise one
Outcome lower_conv(const Node& root, Patch& patch) {
  const Tensor* filters = root.input(1)->constant();
  if (filters == nullptr) return decline("the weights are not constant");
  if (filters->dtype() != DType::kF32) return decline("there is no kernel for {}", filters->dtype());
  if (filters->count() == 0) return decline("the weights are empty");
  const Attributes window = explicit_window(root);
  if (!slides_along_two_axes_at_most(window)) return decline("the window slides along more than two axes");

  if (!has_kernel_for_groups(root)) return decline("its groups have fewer than {} outputs", kFewestOutputsInAGroup);
  const int64_t channels = filters->shape()[0];
  const int64_t groups = root.get(attr::kGroup);
  if (groups == 1 || !is_depthwise(root)) {
    const Values operands{patch.constant(packed_filters(*filters, groups)), root.input(2)};
    const Attributes settings = window.with({{abi::kChannels, channels}});
    if (groups == 1) return replace_in_region(root, patch, op::Convolution, operands, settings);
    return replace_in_region(root, patch, op::GroupedConvolution, operands, settings.with({{abi::kGroups, groups}}));
  }
  Ints shape = window.get(attr::kKernelShape);
  const Tensor by_tap = transposed(filters->reshaped({channels, product(shape)}), {1, 0});
  shape.push_back(channels);
  return replace_in_region(root, patch, op::DepthwiseConvolution,
                           {patch.constant(without_denormals(by_tap.reshaped(shape))), root.input(2)}, window);
}

}  // namespace

Rules convolution_kernel_rules() {
  return {{"lower-conv",
           "a Conv runs channels-last on packed weights",
           {&op::Conv},
           lower_conv,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave
