// ONNX Runtime copies each run of a Gather, a Slice or an Expand by a call of its own, which for a float or two is ten
// times too slow. Exporters write unfold, repeat_interleave and the neighbours in a graph that way.
#include "analysis/operands.h"
#include "analysis/view.h"
#include "operators/gather/gather.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

// Empty if picking along this axis of the node's input gains from the kernel.
std::string why_not_gather(const Node& node, int64_t axis) {
  constexpr int64_t kLongestRun = 4;
  constexpr double kFewestElements = 4096;
  // The kernel lists a row's places first.
  constexpr double kFewestRows = 2;
  const Value& x = *node.input(0);
  if (x.dtype() != DType::kF32) return format("there is no kernel for {}", x.dtype());
  if (!provably_less_equal(product(std::span(x.shape()).subspan(axis + 1)), kLongestRun)) return "it copies long runs";
  if (typical_count(node.output()->shape()) < kFewestElements ||
      typical_count(Shape(x.shape().begin(), x.shape().begin() + axis)) < kFewestRows) {
    return "it is too small to gain";
  }
  return is_dequantised(&x) ? "the runtime may do it in integers" : "";
}

// Gather(x, indices)  =>  ai.cleave.Gather(x, indices)
Outcome lower_gather(const Node& root, Patch& patch) {
  if (!root.input(0)->has_shape() || !root.output()->has_shape()) return no_match();
  const int64_t axis = root.get(attr::kAxis);
  if (const std::string reason = why_not_gather(root, axis); !reason.empty()) return decline("{}", reason);
  if (root.input(1)->dtype() != DType::kI64) return decline("its indices are not i64");
  return patch.replace(root, patch.add(op::InnerGather, root.inputs(), {{abi::gather::kAxis, axis}}));
}

// Expand(x) along its last axis alone  =>  ai.cleave.Gather(x, zeros)
Outcome lower_expand(const Node& root, Patch& patch) {
  constexpr int64_t kMostCopies = 32;
  const Value& x = *root.input(0);
  if (!x.has_shape() || x.rank() == 0 || x.dim(-1) != 1 || !root.output()->has_rank(x.rank())) return no_match();
  const int64_t copies = root.output()->dim(-1).constant().value_or(0);
  Shape shape = x.shape();
  shape.back() = copies;
  if (copies < 2 || copies > kMostCopies || shape != root.output()->shape()) return no_match();
  if (const std::string reason = why_not_gather(root, x.rank() - 1); !reason.empty()) return decline("{}", reason);
  return patch.replace(root, patch.add(op::InnerGather, {root.input(0), patch.ints(Ints(copies, 0))},
                                       {{abi::gather::kAxis, x.rank() - 1}}));
}

// Slice(x) with a step, along one axis  =>  ai.cleave.Gather(x, its indices)
Outcome lower_strided_slice(const Node& root, Patch& patch) {
  constexpr int64_t kMostIndices = 1024;
  const auto slices = have_shapes({root.input(0), root.output()}) ? sliced_axes(root) : std::nullopt;
  if (!slices || slices->size() != 1 || slices->front().step == 1) return no_match();
  const SlicedAxis& slice = slices->front();
  const SliceRange range = resolve(slice, root.input(0)->dim(slice.axis));
  if (!range.first.is_constant() || !range.count.is_constant() || range.count.value() > kMostIndices)
    return decline("it does not take a few fixed indices");
  if (const std::string reason = why_not_gather(root, slice.axis); !reason.empty()) return decline("{}", reason);
  Ints indices = iota(0, range.count.value());
  for (int64_t& index : indices) index = range.first.value() + index * slice.step;
  return patch.replace(
      root, patch.add(op::InnerGather, {root.input(0), patch.ints(indices)}, {{abi::gather::kAxis, slice.axis}}));
}

}  // namespace

Rules gather_kernel_rules() {
  return {
      {"lower-gather", "a Gather of single floats runs on a kernel", {&op::Gather}, lower_gather, RuleKind::kLowering},
      {"lower-expand",
       "an Expand that repeats each float is such a Gather",
       {&op::Expand},
       lower_expand,
       RuleKind::kLowering},
      {"lower-strided-slice",
       "a Slice that takes single floats at a step is such a Gather",
       {&op::Slice},
       lower_strided_slice,
       RuleKind::kLowering,
       /*may_grow_file=*/true}};
}

}  // namespace cleave
