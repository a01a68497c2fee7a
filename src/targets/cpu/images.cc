// Operators on images become their channels-last forms, between two Transposes. layout.cc removes most of those.
// Convolutions start a channels-last region. The other operators are lowered only to join one.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ops/cpu_attributes.h"
#include "targets/cpu/families.h"
#include "targets/cpu/packing.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// The root's result by a channels-last operator. `operands` follow the image.
Outcome replace_by(const Node& root, Patch& patch, const OpDef& op, Values operands, const Attributes& attributes) {
  const int64_t rank = root.output()->rank();
  Value* source = channels_last_source(root.input(0));
  operands.insert(operands.begin(), source != nullptr ? source : add_channels_last(patch, root.input(0), rank));
  return patch.replace(root, add_channels_first(patch, patch.add(op, operands, attributes), rank));
}

// The window with explicit padding. Throws Decline if automatic padding depends on a size that varies.
Attributes explicit_window(const Node& node) {
  Attributes window = window_of(node.attributes());
  if (window.has(attr::kPads)) return window;
  const std::string& mode = node.get(attr::kAutoPad);
  if (!mode.starts_with("SAME") || !all_equal_to(window.get(attr::kDilations), 1)) {
    throw_decline("runtimes disagree on this automatic padding");
  }
  const Ints kernel = window.get(attr::kKernelShape);
  Ints pads(2 * kernel.size());
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t stride = window.get(attr::kStrides)[axis];
    const auto size = stride == 1 ? 1 : node.input(0)->dim(static_cast<int64_t>(axis) + 2).constant();
    if (!size || *size == 0) throw_decline("the automatic padding depends on the input's size");
    const int64_t total = kernel[axis] - 1 - (*size - 1) % stride;
    if (total < 0) throw_decline("runtimes disagree on this automatic padding");
    pads[axis] = mode == "SAME_LOWER" ? total - total / 2 : total / 2;
    pads[kernel.size() + axis] = total - pads[axis];
  }
  window.set({attr::kPads, pads});
  return window;
}

// The kernels slide along two axes, and take a third before them as part of the batch.
bool slides_along_two_axes_at_most(const Attributes& window) {
  const Ints& kernel = window.get(attr::kKernelShape);
  const Ints& pads = window.get(attr::kPads);
  if (kernel.size() != 3) return kernel.size() < 3;
  return kernel[0] == 1 && window.get(attr::kStrides)[0] == 1 && pads[0] == 0 && pads[3] == 0;
}

bool is_depthwise(const Node& conv) {
  const Value* filters = conv.input(1);
  return filters->dim(0) == conv.get(attr::kGroup) && filters->dim(1) == 1;
}

// Each group is padded to whole panels, which multiplies the work and the weights of a narrow one.
constexpr int64_t kFewestOutputsInAGroup = 4;

bool has_kernel_for_groups(const Node& conv) {
  const int64_t groups = conv.get(attr::kGroup);
  if (groups == 1 || is_depthwise(conv)) return true;
  const int64_t outputs = conv.input(1)->dim(0).constant().value_or(0);
  return groups > 1 && outputs % groups == 0 && outputs / groups >= kFewestOutputsInAGroup;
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
    const Attributes settings = window.with({{attr::kChannels, channels}});
    if (groups == 1) return replace_by(root, patch, op::Convolution, operands, settings);
    return replace_by(root, patch, op::GroupedConvolution, operands, settings.with({{attr::kGroups, groups}}));
  }
  Ints shape = window.get(attr::kKernelShape);
  const Tensor by_tap = transposed(filters->reshaped({channels, product(shape)}), {1, 0});
  shape.push_back(channels);
  return replace_by(root, patch, op::DepthwiseConvolution,
                    {patch.constant(without_denormals(by_tap.reshaped(shape))), root.input(2)}, window);
}

// Whether a convolution reads the value, at once or through one elementwise operator.
bool feeds_convolution(const Value* value, bool may_go_further = true) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    if (use.user->is(op::Conv)) return use.index == 0 && has_kernel_for_groups(*use.user);
    return may_go_further && use.user->has(kElementwise) && feeds_convolution(use.user->output(), false);
  });
}

// Empty if it should be lowered.
std::string why_not_join_region(const Node& node) {
  const Value* x = node.input(0);
  if (x->dtype() != DType::kF32) return format("there is no kernel for {}", x->dtype());
  if (!x->has_rank(3) && !x->has_rank(4)) return format("the input is {}, expected rank 3 or 4", x->type());
  if (channels_last_source(x) != nullptr || feeds_convolution(node.output())) return "";
  return "it is not next to a channels-last operator";
}

Outcome lower_group_norm(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  const Attributes& attributes = root.attributes();
  const Attributes settings{{attr::kGroups, attributes.get(attr::kNumGroups)},
                            {attr::kEpsilon, attributes.get(attr::kEpsilon)}};
  return replace_by(root, patch, op::GroupNorm, {root.input(1), root.input(2)}, settings);
}

Outcome lower_pool(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  if (!root.uses_only_first_output()) return decline("the indices are used");
  const Attributes& attributes = root.attributes();
  Attributes settings{{attr::kMode, is_one_of(root, {&op::MaxPool, &op::GlobalMaxPool}) ? "max" : "average"}};
  if (attributes.has(attr::kKernelShape)) {
    const bool rounds_up = attributes.get(attr::kCeilMode);
    const bool counts_padding = root.is(op::AveragePool) && attributes.get(attr::kCountIncludePad);
    if (rounds_up && (counts_padding || !attributes.has(attr::kPads)))
      return decline("runtimes disagree on this use of ceil_mode");
    settings = settings.with(explicit_window(root))
                   .with({{attr::kCeilMode, rounds_up}, {attr::kCountIncludePad, counts_padding}});
  }
  return replace_by(root, patch, op::Pool, {}, settings);
}

// For each axis, the whole number by which a Resize provably scales it.
std::optional<Ints> whole_factors(const Node& resize) {
  constexpr int64_t kLargestFactor = 64;
  // The scales count, not only the sizes that they lead to: 2.1 takes 3 to 6 as well.
  if (resize.input(3) == nullptr) {
    const Tensor* scales = resize.input(2) != nullptr ? resize.input(2)->constant() : nullptr;
    const auto is_whole = [](double scale) { return scale == std::floor(scale); };
    if (scales == nullptr || !std::ranges::all_of(scales->to_doubles(), is_whole)) return std::nullopt;
  }
  Ints factors;
  for (int64_t axis = 0; axis < resize.input(0)->rank(); ++axis) {
    const auto ratio = exact_div(resize.output()->dim(axis), resize.input(0)->dim(axis));
    const int64_t factor = ratio ? ratio->constant().value_or(0) : 0;
    if (factor < 1 || factor > kLargestFactor) return std::nullopt;
    factors.push_back(factor);
  }
  return factors;
}

// Whether output i reads input floor(i / factor).
bool repeats_pixels(const Attributes& attributes, int64_t factor) {
  const std::string& coordinates = attributes.get(attr::kCoordinateTransformationMode);
  const std::string& rounding = attributes.get(attr::kNearestMode);
  if (coordinates == "asymmetric") return rounding == "floor" || (rounding == "round_prefer_floor" && factor <= 2);
  return (coordinates == "half_pixel" || coordinates == "pytorch_half_pixel") && rounding.starts_with("round");
}

Outcome lower_resize(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  if (root.get(attr::kMode) != "nearest") return decline("only the nearest mode has a kernel");
  const auto factors = whole_factors(root);
  if (!factors || (*factors)[0] != 1 || (*factors)[1] != 1)
    return decline("it must scale only the spatial axes, by whole numbers");
  if (!repeats_pixels(root.attributes(), std::ranges::max(*factors)))
    return decline("its coordinates do not just repeat pixels");
  return replace_by(root, patch, op::NearestUpsample, {},
                    {{attr::kFactors, Ints(factors->begin() + 2, factors->end())}});
}

}  // namespace

Rules image_rules() {
  return {
      {"lower-conv",
       "a Conv runs channels-last on packed weights",
       {&op::Conv},
       lower_conv,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"lower-group-norm",
       "a GroupNormalization joins a channels-last region",
       {&op::GroupNormalization},
       lower_group_norm,
       RuleKind::kLowering},
      {"lower-pool",
       "a pool joins a channels-last region",
       {&op::MaxPool, &op::AveragePool, &op::GlobalMaxPool, &op::GlobalAveragePool},
       lower_pool,
       RuleKind::kLowering},
      {"lower-resize",
       "a Resize that repeats pixels joins a channels-last region",
       {&op::Resize},
       lower_resize,
       RuleKind::kLowering},
  };
}

}  // namespace cleave
