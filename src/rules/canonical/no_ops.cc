// Operators that return their input.
#include <algorithm>

#include "analysis/reshaping.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// Identity(x)  =>  x
Outcome remove_identity(const Node& root, Patch& patch) { return patch.replace(root, root.input(0)); }

// Dropout(x)  =>  x, outside training
Outcome remove_dropout(const Node& root, Patch& patch) {
  if (is_random(root)) return decline("it may be in training mode");
  if (!root.uses_only_first_output()) return decline("its mask is used");
  return patch.replace(root, root.input(0));
}

// Cast(x) to the type that x has  =>  x
Outcome remove_same_type_cast(const Node& root, Patch& patch) {
  const DType dtype = root.input(0)->dtype();
  if (dtype == DType::kUnknown || dtype != root.output()->dtype()) return no_match();
  return patch.replace(root, root.input(0));
}

// Reshape, Expand and their like, to the shape that x has  =>  x
Outcome remove_same_shape_reshape(const Node& root, Patch& patch) {
  if (!have_same_shape(root.input(0), root.output())) return no_match();
  return patch.replace(root, root.input(0));
}

// Transpose(x) that exchanges at most axes of size 1  =>  x
Outcome remove_identity_transpose(const Node& root, Patch& patch) {
  if (!root.has(attr::kPerm)) return no_match();
  const bool keeps_everything = only_reshapes(root) && have_same_shape(root.input(0), root.output());
  if (!keeps_everything && !std::ranges::is_sorted(root.get(attr::kPerm))) return no_match();
  return patch.replace(root, root.input(0));
}

// Slice(x) that takes every element, in order  =>  x
Outcome remove_whole_slice(const Node& root, Patch& patch) {
  const auto slices = sliced_axes(root);
  if (!slices || !have_same_shape(root.input(0), root.output())) return no_match();
  for (const SlicedAxis& slice : *slices) {
    if (slice.step < 0 && root.input(0)->dim(slice.axis) != 1) return decline("it reverses axis {}", slice.axis);
  }
  return patch.replace(root, root.input(0));
}

// Gather(x, [0, 1, ..., size - 1])  =>  x, reshaped if the indices have several axes
Outcome remove_whole_gather(const Node& root, Patch& patch) {
  if (root.input(1)->rank() < 1 || !have_shapes({root.input(0), root.output()})) return no_match();
  const auto indices = known_ints(root.input(1));
  if (!indices || root.input(0)->dim(root.get(attr::kAxis)) != std::ssize(*indices) ||
      *indices != iota(0, std::ssize(*indices))) {
    return no_match();
  }
  Value* same = add_reshape(patch, root.input(0), root.output()->shape());
  return same != nullptr ? patch.replace(root, same) : decline("its shape would have to be computed");
}

// Pad(x) by nothing  =>  x
Outcome remove_empty_pad(const Node& root, Patch& patch) {
  const auto amounts = known_ints(root.input(1));
  if (!amounts || !all_equal_to(*amounts, 0)) return no_match();
  return patch.replace(root, root.input(0));
}

// Concat(x), Sum(x), Clip(x), a Split into one piece and their like  =>  x
Outcome remove_lone_operand(const Node& root, Patch& patch) {
  const size_t parts = root.is(op::Split) ? root.output_count() : root.inputs().size();
  if (parts != 1) return no_match();
  if (root.is(op::Clip) && !is_integer(root.input(0)->dtype())) return decline("it makes an infinite input finite");
  return patch.replace(root, root.input(0));
}

// ReduceSum(x) and its like, over axes of size 1  =>  x, reshaped
Outcome remove_trivial_reduction(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  const auto axes = reduced_axes(root);
  if (!axes || !std::ranges::all_of(*axes, [&](int64_t axis) { return x->dim(axis) == 1; })) return no_match();
  if (axes->empty() || root.get(attr::kKeepdims)) return patch.replace(root, x);
  return patch.replace(root, patch.add(op::Squeeze, {x, patch.ints(*axes)}));
}

// A pool whose window is one element, and visits each  =>  x
Outcome remove_unit_pool(const Node& root, Patch& patch) {
  const Attributes& window = root.attributes();
  if (!all_equal_to(window.get(attr::kKernelShape), 1) || !all_equal_to(window.get(attr::kStrides), 1))
    return no_match();
  if (window.has(attr::kPads) && !all_equal_to(window.get(attr::kPads), 0)) return no_match();
  if (!root.uses_only_first_output()) return decline("its indices are used");
  return patch.replace(root, root.input(0));
}

// Resize(x) by a factor of 1  =>  x
Outcome remove_unit_resize(const Node& root, Patch& patch) {
  if (!have_same_shape(root.input(0), root.output())) return no_match();
  if (root.input(3) == nullptr && !is_filled_with(root.input(2), 1)) return decline("its scales are not 1");
  const std::string& mode = root.get(attr::kCoordinateTransformationMode);
  if (mode.starts_with("tf_")) return decline("{} moves the samples", mode);
  return patch.replace(root, root.input(0));
}

// What an Expand or a ConstantOfShape repeats, or null.
Value* repeated_in(Patch& patch, const Value* value) {
  if (const Node* fill = value->produced_by(op::ConstantOfShape)) {
    return patch.constant(fill->get(attr::kValue).reshaped({}));
  }
  const Node* expand = value->produced_by(op::Expand);
  return expand != nullptr && expand->input(0)->has_shape() ? expand->input(0) : nullptr;
}

// Add(Expand(x), y), where y has the sizes that Expand supplies  =>  Add(x, y)
Outcome remove_implied_expand(const Node& root, Patch& patch) {
  if (!have_shapes(root.inputs()) || !root.output()->has_shape()) return no_match();
  for (size_t index = 0; index < root.inputs().size(); ++index) {
    Value* repeated = repeated_in(patch, root.input(index));
    if (repeated == nullptr) continue;
    Values operands = root.inputs();
    operands[index] = repeated;
    Shape shape;
    for (const Value* operand : operands) shape = broadcast_shapes(shape, operand->shape());
    if (shape == root.output()->shape()) return patch.replace(root, patch.add_like(root, operands).output());
  }
  return no_match();
}

}  // namespace

Rules no_op_rules() {
  return {
      {"remove-identity", "Identity(x) is x", {&op::Identity}, remove_identity},
      {"remove-dropout", "Dropout outside training is its input", {&op::Dropout}, remove_dropout},
      {"remove-same-type-cast", "a Cast to the same type", {&op::Cast, &op::CastLike}, remove_same_type_cast},
      {"remove-same-shape-reshape",
       "a Reshape, Expand or Tile to the same shape",
       {&op::Reshape, &op::Flatten, &op::Squeeze, &op::Unsqueeze, &op::Expand, &op::Tile},
       remove_same_shape_reshape},
      {"remove-identity-transpose", "a Transpose that moves no axis", {&op::Transpose}, remove_identity_transpose},
      {"remove-whole-slice", "a Slice that takes everything, in order", {&op::Slice}, remove_whole_slice},
      {"remove-whole-gather", "a Gather that takes everything, in order", {&op::Gather}, remove_whole_gather},
      {"remove-empty-pad", "a Pad that adds nothing", {&op::Pad}, remove_empty_pad},
      {"remove-lone-operand",
       "a Concat, Sum, Min or Max of one operand, a Clip of integers without bounds, a Split into one piece",
       {&op::Concat, &op::Sum, &op::Mean, &op::Min, &op::Max, &op::Clip, &op::Split},
       remove_lone_operand},
      {"remove-trivial-reduction",
       "a reduction over axes of size 1",
       {&op::ReduceSum, &op::ReduceMean, &op::ReduceMax, &op::ReduceMin, &op::ReduceProd},
       remove_trivial_reduction},
      {"remove-unit-pool", "a pool over single elements", {&op::MaxPool, &op::AveragePool}, remove_unit_pool},
      {"remove-unit-resize", "a Resize by a factor of 1", {&op::Resize}, remove_unit_resize},
      {"remove-implied-expand",
       "an Expand or ConstantOfShape that its reader's broadcasting makes needless",
       {&op::Add, &op::Sub, &op::Mul, &op::Div, &op::And, &op::Or, &op::Equal, &op::Less, &op::LessOrEqual,
        &op::Greater, &op::GreaterOrEqual, &op::Where},
       remove_implied_expand},
  };
}

}  // namespace cleave
