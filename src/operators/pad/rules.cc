// ONNX Runtime pads and slices on one thread, and with a call for each row. Channels-last, those rows are short.
#include <algorithm>

#include "analysis/operands.h"
#include "analysis/view.h"
#include "operators/pad/pad.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

namespace stored = abi::pad;

// Empty if the node's input, with these pads, gains from the kernel.
std::string why_no_kernel(const Node& node, const Ints& pads) {
  constexpr double kFewestElements = 4096;
  const Value& x = *node.input(0);
  if (x.dtype() != DType::kF32) return format("there is no kernel for {}", x.dtype());
  if (x.rank() > stored::kMostAxes) return format("it has more than {} axes", stored::kMostAxes);
  const auto fits = [](int64_t amount) {
    return amount >= -stored::kLargestAmount && amount <= stored::kLargestAmount;
  };
  if (!std::ranges::all_of(pads, fits)) return "an amount is too large";
  if (typical_count(node.output()->shape()) < kFewestElements) return "it is too small to gain";
  return is_dequantised(&x) ? "the runtime may do it in integers" : "";
}

// Pad(x, constant amounts)  =>  ai.cleave.Pad(x)
Outcome lower_pad(const Node& root, Patch& patch) {
  if (!have_shapes({root.input(0), root.output()})) return no_match();
  const auto amounts = pad_amounts(root);
  const auto pads = amounts ? to_ints(*amounts) : std::nullopt;
  const auto fill = root.input(2) != nullptr ? single_element(root.input(2)) : 0;
  if (!pads || !fill) return decline("its amounts or its value are not constant");
  if (std::ranges::any_of(*pads, [](int64_t amount) { return amount < 0; })) return decline("it also crops");
  const std::string& mode = root.get(attr::kMode);
  if (std::ranges::count(stored::kModes, mode) == 0) return decline("there is no kernel for the mode {}", mode);
  if (const std::string reason = why_no_kernel(root, *pads); !reason.empty()) return decline("{}", reason);
  const Attributes attributes{{stored::kPads, *pads}, {stored::kMode, mode}, {stored::kFill, *fill}};
  return patch.replace(root, patch.add(op::FixedPad, {root.input(0)}, attributes));
}

// Slice(x), at fixed distances from the ends of its axes  =>  ai.cleave.Pad<negative pads>(x)
Outcome lower_slice(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  const auto slices = have_shapes({x, root.output()}) ? sliced_axes(root) : std::nullopt;
  if (!slices || std::ranges::any_of(*slices, [](const SlicedAxis& slice) { return slice.step != 1; }))
    return no_match();
  Ints pads(2 * x->rank(), 0);
  for (const SlicedAxis& slice : *slices) {
    const SliceRange range = resolve(slice, x->dim(slice.axis));
    const auto before = range.first.constant();
    const auto after = (x->dim(slice.axis) - range.first - range.count).constant();
    if (!before || !after || *before < 0 || *after < 0) return decline("it is not known to cut off fixed amounts");
    pads[slice.axis] = -*before;
    pads[x->rank() + slice.axis] = -*after;
  }
  if (const std::string reason = why_no_kernel(root, pads); !reason.empty()) return decline("{}", reason);
  return patch.replace(root, patch.add(op::FixedPad, {x}, {{stored::kPads, pads}}));
}

}  // namespace

Rules pad_kernel_rules() {
  return {{"lower-pad", "a Pad by fixed amounts runs on a kernel", {&op::Pad}, lower_pad, RuleKind::kLowering},
          {"lower-slice",
           "a Slice that cuts off fixed amounts is such a Pad",
           {&op::Slice},
           lower_slice,
           RuleKind::kLowering}};
}

}  // namespace cleave
