// Chains of operators that only change a shape.
#include <algorithm>
#include <ranges>

#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// Reshape(x, computed shape)  =>  Reshape(x, constant), with 0 and -1 for the sizes that vary
Outcome use_constant_reshape_target(const Node& root, Patch& patch) {
  if (root.input(1)->constant() != nullptr || !root.output()->has_shape()) return no_match();
  Value* result = add_reshape(patch, root.input(0), root.output()->shape(), &root);
  if (result == nullptr) return decline("no constant turns {} into {}", root.input(0)->type(), root.output()->type());
  return patch.replace(root, result);
}

// Whether a Reshape's second input would give the same shape to `x` as to its own input.
bool target_suits(const Node& reshape, const Value* x) {
  if (reshape.get(attr::kAllowzero)) return true;
  const auto entries = elements_or_unknowns(reshape.input(1));
  if (!entries) return false;
  const Value* own = reshape.input(0);
  for (int64_t axis = 0; axis < std::ssize(*entries); ++axis) {
    const Dim entry = (*entries)[axis];
    if (provably_different(entry, 0)) continue;
    if (!have_shapes({reshape.input(0)}) || !x->has_shape()) return false;
    if (axis >= own->rank()) continue;  // A 0 here was an error.
    if (axis >= x->rank() || x->dim(axis) != own->dim(axis)) return false;
  }
  return true;
}

// Whether its second input holds the result's sizes themselves.
bool target_is_literal(const Node& reshape) {
  return reshape.output()->has_shape() && reshape.input(1)->type().contents == reshape.output()->shape();
}

// Reshape(Reshape(x))  =>  Reshape(x), and so for all operators that only reshape
Outcome merge_reshapes(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->producer();
  if (inner == nullptr || !only_reshapes(root) || !only_reshapes(*inner)) return no_match();
  if (root.is(op::Transpose) && inner->is(op::Transpose)) return no_match();
  Value* x = inner->input(0);
  if (root.output()->has_shape()) {
    if (Value* merged = add_reshape(patch, x, root.output()->shape(), &root)) return patch.replace(root, merged);
  }
  if (root.is(op::Reshape) && target_suits(root, x)) {
    return patch.replace(root, patch.add_like(root, {x, root.input(1)}).output());
  }
  if (root.is(op::Reshape) && target_is_literal(root)) {
    return patch.replace(root, patch.add(op::Reshape, {x, root.input(1)}, {{attr::kAllowzero, true}}));
  }
  return decline("the shape {} would have to be computed", root.output()->type());
}

// Reshape(Relu(Reshape(x)), shape of x)  =>  Relu(x), for any run of elementwise operators with scalar operands
Outcome cancel_reshapes_around_elementwise(const Node& root, Patch& patch) {
  constexpr size_t kLongestRun = 8;
  const auto is_scalar = [](const Value* operand) { return operand == nullptr || operand->has_rank(0); };
  std::vector<const Node*> run;
  const Node* first = root.input(0)->producer();
  while (first != nullptr && first->has(kElementwise) && run.size() < kLongestRun &&
         std::ranges::all_of(std::span(first->inputs()).subspan(1), is_scalar)) {
    run.push_back(first);
    first = first->input(0)->producer();
  }
  if (run.empty() || first == nullptr || !first->has(kReshapes) || !root.output()->has_shape()) return no_match();

  Value* result = first->input(0);
  if (!have_same_shape(result, root.output())) patch.consume(*first);
  for (const Node* node : std::views::reverse(run)) {
    patch.consume(*node);
    Values operands = node->inputs();
    operands[0] = result;
    result = patch.add_like(*node, operands).output();
  }
  result = add_reshape(patch, result, root.output()->shape(), &root);
  if (result == nullptr) return decline("the shape {} would have to be computed", root.output()->type());
  return patch.replace(root, result);
}

// Reshape(MatMul(Reshape(x), w)), which only regroups the rows and restores them  =>  MatMul(x, w)
Outcome cancel_reshapes_around_matmul(const Node& root, Patch& patch) {
  const Node* product = root.input(0)->produced_by(op::MatMul);
  const Node* inner = product != nullptr ? product->input(0)->producer() : nullptr;
  if (inner == nullptr || !inner->has(kReshapes) || !product->input(1)->has_rank(2)) return no_match();
  Value* x = inner->input(0);
  if (x->rank() == 0 || x->dim(-1) != inner->output()->dim(-1)) return decline("the first reshape changes the rows");
  patch.consume(*product);
  Value* result = patch.add(op::MatMul, {x, product->input(1)});
  return have_same_shape(result, root.output()) ? patch.replace(root, result) : no_match();
}

// Unsqueeze(ReduceSum<keepdims=0>(x)), which restores the reduced axes  =>  ReduceSum<keepdims=1>(x), and the reverse
Outcome fold_reshape_into_reduction(const Node& root, Patch& patch) {
  const Node* reduction = root.input(0)->producer();
  if (reduction == nullptr || !(reduction->has(kReduces) || is_one_of(*reduction, {&op::ArgMax, &op::ArgMin}))) {
    return no_match();
  }
  patch.consume(*reduction);
  const Attributes flipped = reduction->attributes().with({{attr::kKeepdims, !reduction->get(attr::kKeepdims)}});
  Value* result = patch.add(reduction->op(), reduction->inputs(), flipped);
  return have_same_shape(result, root.output()) ? patch.replace(root, result) : no_match();
}

// Expand(Expand(x, a), b), where b holds all of the result's sizes  =>  Expand(x, b)
Outcome merge_expands(const Node& root, Patch& patch) {
  const Node* inner = root.input(0)->produced_by(op::Expand);
  if (inner == nullptr || !root.output()->has_shape()) return no_match();
  const auto sizes = to_ints(root.output()->shape());
  Value* merged = patch.add(op::Expand, {inner->input(0), sizes ? patch.ints(*sizes) : root.input(1)});
  if (!have_same_shape(merged, root.output())) return decline("the first Expand supplies a size that varies");
  return patch.replace(root, merged);
}

}  // namespace

Rules reshape_rules() {
  const std::vector<const OpDef*> reshapes{&op::Reshape, &op::Flatten, &op::Squeeze, &op::Unsqueeze};
  return {
      {"merge-reshapes",
       "of two reshapes in a row only the last matters",
       {&op::Reshape, &op::Flatten, &op::Squeeze, &op::Unsqueeze, &op::Transpose, &op::Expand},
       merge_reshapes},
      {"use-constant-reshape-target",
       "a computed shape becomes a constant with 0 and -1",
       {&op::Reshape},
       use_constant_reshape_target},
      {"cancel-reshapes-around-elementwise", "two reshapes with only elementwise operators between them are one",
       reshapes, cancel_reshapes_around_elementwise},
      {"cancel-reshapes-around-matmul", "MatMul needs no flattening of its rows", reshapes,
       cancel_reshapes_around_matmul},
      {"fold-reshape-into-reduction", "restoring or dropping the reduced axes is what keepdims does", reshapes,
       fold_reshape_into_reduction},
      {"merge-expands", "two Expands in a row are one", {&op::Expand}, merge_expands},
  };
}

}  // namespace cleave
