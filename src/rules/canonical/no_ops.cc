// Operators that return their input.
#include <algorithm>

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

// Transpose(x) by the identity  =>  x
Outcome remove_identity_transpose(const Node& root, Patch& patch) {
  if (!root.attributes().has("perm") || !std::ranges::is_sorted(root.attributes().ints("perm"))) return no_match();
  return patch.replace(root, root.input(0));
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
  };
}

}  // namespace cleave
