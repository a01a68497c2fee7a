// Channels-last, a Concat or a Split of channels is many short copies. ONNX Runtime makes a call for each, and takes
// all but large tensors on one thread, to whose cache the other threads' rows must then travel and return.
#include <algorithm>

#include "analysis/operands.h"
#include "analysis/view.h"
#include "operators/concat/concat.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

bool is_along_last_axis(const Node& node, const Value& whole) {
  return whole.has_shape() && node.get(attr::kAxis) == whole.rank() - 1;
}

// Empty if copying between the whole and these parts gains from the kernel.
std::string why_not_copy_rows(const Value& whole, const Values& parts) {
  constexpr double kFewestElements = 4096;
  constexpr double kFewestRows = 16;
  if (whole.dtype() != DType::kF32) return format("there is no kernel for {}", whole.dtype());
  if (parts.size() < 2 || parts.size() > abi::concat::kParts.size())
    return format("the kernel takes 2 to {} parts", abi::concat::kParts.size());
  // Beside an empty part of a Concat, ONNX Runtime allows other sizes that differ.
  const auto has_width = [](const Value* part) {
    return part->has_shape() && part->dim(-1).constant().value_or(0) > 0 && part->dim(-1).value() <= UINT16_MAX;
  };
  if (!std::ranges::all_of(parts, has_width)) return "a part is not known to have short rows";
  if (typical_count(whole.shape()) < kFewestElements ||
      typical_count(Shape(whole.shape().begin(), whole.shape().end() - 1)) < kFewestRows) {
    return "it is too small to gain";
  }
  return is_dequantised(&whole) || is_dequantised(parts.front()) ? "the runtime may do it in integers" : "";
}

// Concat(parts) along the last axis  =>  ai.cleave.Concat(parts)
Outcome lower_concat(const Node& root, Patch& patch) {
  if (!is_along_last_axis(root, *root.output())) return no_match();
  if (const std::string reason = why_not_copy_rows(*root.output(), root.inputs()); !reason.empty())
    return decline("{}", reason);
  return patch.replace(root, patch.add(op::InnerConcat, root.inputs()));
}

// Split(x) along the last axis  =>  ai.cleave.Split(x)
Outcome lower_split(const Node& root, Patch& patch) {
  if (!is_along_last_axis(root, *root.input(0))) return no_match();
  const Values parts = root.outputs();
  if (const std::string reason = why_not_copy_rows(*root.input(0), parts); !reason.empty())
    return decline("{}", reason);
  Ints widths;
  for (const Value* part : parts) widths.push_back(part->dim(-1).value());
  NodeSpec spec(op::InnerSplit, {root.input(0)}, {{abi::concat::kWidths, widths}}, parts.size());
  return patch.replace(root, patch.add_node(std::move(spec)).outputs());
}

// A shuffle of two groups of Concat(a, b), along the last axis  =>  Interleave(a, b)
Outcome fuse_shuffled_concat(const Node& root, Patch& patch) {
  m::Any a, b;
  m::Op joined{op::Concat}, grouped{op::Reshape}, swap{op::Transpose};
  if (!patch.match(root, m::Reshape(swap(grouped(joined(a, b))))) || joined->inputs().size() != 2 ||
      !is_along_last_axis(*joined, *joined->output()) || !have_same_shape(root.output(), joined->output())) {
    return no_match();
  }
  if (!have_same_shape(a, b)) return decline("the parts are not known to have one shape");
  const int64_t rank = a->rank();
  Shape by_group = a->shape();
  by_group.insert(by_group.end() - 1, 2);
  Ints perm = iota(0, rank + 1);
  std::swap(perm[rank - 1], perm[rank]);
  if (grouped->output()->type().shape != by_group || swap->get_or(attr::kPerm, {}) != perm)
    return decline("it does not take from each part in turn");
  if (const std::string reason = why_not_copy_rows(*root.output(), joined->inputs()); !reason.empty())
    return decline("{}", reason);
  return patch.replace(root, patch.add(op::Interleave, {a, b}));
}

// The two halves of Interleave(a, b)  =>  Interleave<output_halves>(a, b)
Outcome fuse_interleaved_halves(const Node& root, Patch& patch) {
  const Node* whole = root.input(0)->produced_by(op::Interleave);
  if (whole == nullptr || whole->output_count() != 1 || !is_along_last_axis(root, *root.input(0))) return no_match();
  const Value* part = whole->input(0);
  if (root.output_count() != 2 || !have_same_shape(root.output(), part) || !exact_div(part->dim(-1), 2))
    return decline("it does not cut the pairs into two halves");
  patch.consume(*whole);
  const Node& halves = patch.add_node({op::Interleave, whole->inputs(), {{abi::interleave::kOutputHalves, true}}, 2});
  return patch.replace(root, halves.outputs());
}

}  // namespace

Rules interleave_rules() {
  return {{"fuse-shuffled-concat",
           "a Concat and the channel shuffle after it are one copy",
           {&op::Reshape},
           fuse_shuffled_concat,
           RuleKind::kFusion},
          {"fuse-interleaved-halves",
           "that copy also writes the two halves that a Split would",
           {&op::Split},
           fuse_interleaved_halves,
           RuleKind::kFusion}};
}

Rules concat_kernel_rules() {
  return {{"lower-concat", "a Concat of short rows runs on a kernel", {&op::Concat}, lower_concat, RuleKind::kLowering},
          {"lower-split", "a Split of short rows runs on a kernel", {&op::Split}, lower_split, RuleKind::kLowering}};
}

}  // namespace cleave
