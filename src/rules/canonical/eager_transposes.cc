// Moves of Transposes that gain nothing by themselves, but bring them to others with which they cancel. They are for
// targets on which a Transpose costs time and a Reshape does not.
#include "analysis/reshaping.h"
#include "analysis/view.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// Reshape(Transpose(x))  =>  Transpose(Reshape(x)), if the Reshape only splits axes or joins neighbours in x
Outcome reshape_before_transpose(const Node& root, Patch& patch) {
  m::Any x;
  m::Op transpose{op::Transpose};
  if (!patch.match(root.input(0), transpose(x))) return no_match();
  const Shape& shape = root.output()->shape();
  const auto view = View(x->shape()).transposed(transpose->get(attr::kPerm)).reshaped(shape);
  if (!view) return no_match();
  const Ints order = view->axes_in_source_order();
  if (!view->transposed(order).is_dense()) return no_match();

  Value* reshaped = add_reshape(patch, x, pick(shape, order), &root);
  if (reshaped == nullptr) return decline("the shape {} would have to be computed", to_string(pick(shape, order)));
  return patch.replace(root, patch.add(op::Transpose, {reshaped}, {{attr::kPerm, inverse_permutation(order)}}));
}

// Transpose(a, p) + Transpose(b, q)  =>  Transpose(a + Transpose(b, q after the inverse of p), p)
Outcome combine_unlike_transposes(const Node& root, Patch& patch) {
  m::Any a, b;
  m::Op first{op::Transpose};
  m::Op second{op::Transpose};
  if (!patch.match(root.input(0), first(a)) || !patch.match(root.input(1), second(b))) return no_match();
  if (a->rank() != b->rank()) return no_match();
  const Ints& perm = first->get(attr::kPerm);
  if (perm == second->get(attr::kPerm)) return no_match();
  const Ints composed = pick(second->get(attr::kPerm), inverse_permutation(perm));
  Value* combined = patch.add_like(root, {a, patch.add(op::Transpose, {b}, {{attr::kPerm, composed}})}).output();
  return patch.replace(root, patch.add(op::Transpose, {combined}, {{attr::kPerm, perm}}));
}

}  // namespace

Rules eager_transpose_rules() {
  return {{"reshape-before-transpose",
           "a Transpose moves past a Reshape of whole axes",
           {&op::Reshape},
           reshape_before_transpose},
          {"combine-unlike-transposes",
           "of two unlike Transposes into one operator, one moves past it",
           {&op::Add, &op::Sub, &op::Mul},
           combine_unlike_transposes}};
}

}  // namespace cleave
