#include "targets/cpu/regions.h"

#include <algorithm>

#include "ops/quantised.h"
#include "ops/stored/images.h"
#include "targets/layout/layout.h"

namespace cleave {
namespace {

// Whether a convolution reads the value, at once or through one elementwise operator.
bool feeds_convolution(const Value* value, bool may_go_further = true) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    if (use.user->is(op::Conv)) return use.index == 0 && has_kernel_for_groups(*use.user);
    if (use.user->is(op::ConvTranspose)) return use.index == 0;
    if (use.user->is(op::QuantisedConv)) return use.index == kQuantisedData;
    return may_go_further && use.user->has(kElementwise) && feeds_convolution(use.user->output(), false);
  });
}

}  // namespace

Value* region_input(Builder& builder, const Node& node) {
  Value* source = channels_last_source(node.input(0));
  return source != nullptr ? source : add_channels_last(builder, node.input(0), node.output()->rank());
}

Type region_result_type(const Node& node) {
  return {node.output()->dtype(), pick(node.output()->shape(), to_channels_last(node.output()->rank()))};
}

Outcome replace_in_region(const Node& root, Patch& patch, const OpDef& op, Values operands,
                          const Attributes& attributes) {
  operands.insert(operands.begin(), region_input(patch, root));
  NodeSpec spec(op, operands, attributes);
  spec.declared = {region_result_type(root)};
  return patch.replace(root,
                       add_channels_first(patch, patch.add_node(std::move(spec)).output(), root.output()->rank()));
}

std::string why_not_join_region(const Node& node) {
  const Value* x = node.input(0);
  if (x->dtype() != DType::kF32) return format("there is no kernel for {}", x->dtype());
  if (!x->has_shape() || x->rank() < 3 || x->rank() > 5)
    return format("the input is {}, expected rank 3, 4 or 5", x->type());
  if (channels_last_source(x) != nullptr || feeds_convolution(node.output())) return "";
  return "it is not next to a channels-last operator";
}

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

bool has_kernel_for_group(int64_t inputs, int64_t outputs) {
  return outputs >= kFewestOutputsInAGroup || inputs <= kMostInputsTakenInTurn;
}

bool has_kernel_for_groups(const Node& conv) {
  const int64_t groups = conv.get(attr::kGroup);
  if (groups == 1) return true;
  const auto outputs = conv.input(1)->dim(0).constant();
  const auto inputs = conv.input(1)->dim(1).constant();
  return groups > 1 && outputs && inputs && *outputs % groups == 0 && has_kernel_for_group(*inputs, *outputs / groups);
}

}  // namespace cleave
